"""From sums to quantized outputs: a ladder of formulas, each with its proof.

A `Staircase` is what the model asks for. A `Rung` is a formula that may give it more cheaply, and is handed out only
where it is exact: by identity with the model's own rounding, or by a proof at each step of the staircase. An
instruction set lists the rungs that it can spell, and its epilogue is the code from sums to stored outputs.
"""
