/* Zig's runtime defines these functions for bare metal, but ships no header for them. */
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

float ceilf(float x);
float cosf(float x);
float expf(float x);
float fabsf(float x);
float floorf(float x);
float fmaxf(float x, float y);
float fminf(float x, float y);
float logf(float x);
float roundf(float x);
float sinf(float x);
float sqrtf(float x);
float truncf(float x);
