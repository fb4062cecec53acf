"""Every supported operator, as PyTorch's users write it. A family is one model, with a named output for each case."""

import torch
from torch import nn
from torch.nn import functional as f


class Family(nn.Module):
    """Each case is a function or a module, and takes all the inputs or, if it is a module, only the first."""

    def __init__(self, **cases):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleDict({name: case for name, case in cases.items() if isinstance(case, nn.Module)})
        with torch.no_grad():  # a norm starts as the identity, which would hide a mistake
            for tensor in [*self.parameters(), *(each for each in self.buffers() if each.is_floating_point())]:
                tensor += 0.3 * torch.rand_like(tensor)

    def forward(self, *inputs):
        outputs = {}
        for name, case in self.cases.items():
            results = self.layers[name](inputs[0]) if name in self.layers else case(*inputs)
            leaves = torch.utils._pytree.tree_leaves(results)
            outputs |= {f"{name}_{index}": each for index, each in enumerate(leaves)}
        return outputs


class Calling(nn.Module):
    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, x):
        return self.call(self.module, x)


def elementwise():
    def of_x(*functions):
        return {each.__name__: lambda x, y, each=each: each(3 * x) for each in functions}

    def of_positive(*functions):
        return {each.__name__: lambda x, y, each=each: each(x.abs() + 0.1) for each in functions}

    def of_both(*functions):
        return {each.__name__: each for each in functions}

    family = Family(
        **of_x(torch.abs, torch.neg, torch.sign, torch.square, torch.floor, torch.ceil, torch.round, torch.exp),
        **of_x(torch.sin, torch.cos, torch.tanh, torch.erf, torch.sigmoid, torch.expm1, torch.isnan, torch.isinf),
        **of_x(f.relu, f.relu6, f.hardswish, f.hardsigmoid, f.hardtanh, f.leaky_relu, f.elu, f.selu, f.gelu, f.silu),
        **of_x(
            f.mish, f.softplus, f.logsigmoid, f.glu, f.softsign, f.tanhshrink, f.hardshrink, f.softshrink, torch.trunc
        ),
        **of_positive(torch.sqrt, torch.rsqrt, torch.reciprocal, torch.log, torch.log2, torch.log10, torch.log1p),
        **of_both(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.max, torch.min),
        **of_both(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
        **of_both(torch.remainder, torch.floor_divide, torch.fmod),
        prelu=nn.PReLU(4),
        celu=nn.CELU(0.5),
        threshold=nn.Threshold(0.2, -1.0),
        in_tanh=nn.GELU("tanh"),
        sharp=nn.Softplus(2, 1),
        scalars=lambda x, y: (x + 1, 2 - x, x * 0.5, x / 3, 1 / y, torch.add(x, y, alpha=2), x > 0),
        powers=lambda x, y: (x**2, x**3, x.abs() ** 0.5, x.abs() ** 1.7, 2**x, x.abs() ** y),
        clamps=lambda x, y: (x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp_max(0.1), x.clamp(y, y + 1), x.clip(0, 1)),
        rounding=lambda x, y: [torch.div(x, y, rounding_mode=mode) for mode in ("trunc", "floor")],
        logic=lambda x, y: ((x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0), x.logical_and(y)),
        choices=lambda x, y: (x.where(x > y, y), torch.where(x > 0, 1.0, -1.0), x.masked_fill(y > 0, 2)),
        mixed=lambda x, y: (x * (y > 0), (x * 9).int() // 2, (x * 9).long() + 1, (x > 0).float(), x.type_as(y)),
        blends=lambda x, y: (x.lerp(y, 0.25), x.addcmul(x, y, value=2)),
    )
    return family, [(2, 4, 6), (4, 1)]


def movement():
    rows = torch.tensor([2, 0, 2])
    family = Family(
        shapes=lambda x: (x.view(-1, 6), x.reshape(4, -1), x.flatten(1), x.flatten(0, 1), x.unflatten(1, (2, 2))),
        ones=lambda x: (x.squeeze(), x.squeeze(0), x.squeeze((0, 1)), x.unsqueeze(-1), x.view_as(x), x.ravel()),
        orders=lambda x: (x.permute(0, 2, 3, 1), x.transpose(1, -1), x[0, 0].t(), x[0, 0].T, x.mT, x.movedim(1, 3)),
        copies=lambda x: (x.swapaxes(1, 2).contiguous(), x.clone(), x.detach() + 1, f.dropout(x, 0.5, False) + 1),
        slices=lambda x: (x[:, 1:3], x[..., ::2], x[:, -1], x[..., -3:-1], x.narrow(3, -4, 2), x.flip(1, 3)),
        parts=lambda x: (x.chunk(3, 3), x.split(4, 3), x.split([1, 3], 1), x.unbind(1), x.tensor_split(4, 3)),
        joins=lambda x: (torch.cat([x, x * 2, x[:, :0]], 1), torch.stack([x, -x], -1), x.roll((1, -2), (2, 3))),
        pads=lambda x: [f.pad(x, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        crop=lambda x: f.pad(x, (-1, 2, 1, -2), value=0.5),
        repeats=lambda x: (
            x[:, :1].expand(2, 3, -1, -1),
            x.repeat(2, 1, 1, 1, 2),
            x.tile(2),
            x.repeat_interleave(2, 2),
        ),
        shuffles=lambda x: (f.pixel_shuffle(x, 2), f.pixel_unshuffle(x, 2), f.channel_shuffle(x, 2)),
        picks=lambda x: (x[:, rows], x[:, rows, :, rows], x[:, :, rows, -rows], x[:, :, rows[:, None], rows]),
        tables=lambda x: (x.index_select(1, rows), x.gather(3, x.argmax(3, True)), x.unfold(3, 3, 2)),
        classes=lambda x: f.one_hot(x.argmax(1), 4),
        embedding=Calling(nn.Embedding(4, 3), lambda table, x: table(x.argmax(1))),
        fills=lambda x: (x + torch.ones(6), x * torch.full_like(x, 2), x.new_zeros(6) - x, x + torch.arange(6)),
        ramps=lambda x: (x * torch.linspace(0, 1, 6), x + torch.eye(4, 6), x.tril(1), x.triu(), x * torch.tensor(3.0)),
    )
    return family, [(1, 4, 4, 6)]


def assignment():
    def into_slices(x):
        y = x * 2
        y[:, 1:3, 2:] = x[:, :2, :3]
        y[0, 0] = 1.5
        y[..., ::2] += 1
        return y

    def seen_by_views(x):
        y = x + 1
        before, flat, copied = y[:, 1], y.view(-1), y.transpose(1, 2).reshape(-1)
        y.relu_()
        flat[3:9].mul_(2)
        copied.zero_()
        return y, before + 0, copied

    def at_indices(x):
        y = x.clone()
        y[:, torch.tensor([3, 0])] = x[:, :2]
        y[y < -0.5] = 0
        return y.index_copy(2, torch.tensor([1]), x[..., :1])

    def without_gradients(x):
        with torch.no_grad():
            y = x.sin()
            y[1] += x[0]
        return y * 2

    cases = into_slices, seen_by_views, at_indices, without_gradients
    return Family(**{each.__name__: each for each in cases}), [(2, 4, 5)]


def images():
    grid = torch.rand(1, 3, 3, 2) * 2.4 - 1.2
    family = Family(
        conv=nn.Conv2d(4, 3, 3, 2, 1),
        same=nn.Conv2d(4, 2, (2, 3), padding="same", dilation=(1, 2), groups=2, bias=False),
        unbatched=Calling(nn.Conv2d(4, 2, 3), lambda conv, x: f.max_pool2d(conv(x[0]), 2)),
        up=nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
        maxima=lambda x: (f.max_pool2d(x, 2), f.max_pool2d(x, 3, 2, 1, ceil_mode=True), f.max_pool2d(x, 2, 1, 0, 2)),
        means=lambda x: [f.avg_pool2d(x, 3, 2, 1, *flags) for flags in ((False, True), (True, True), (True, False))],
        adaptive=lambda x: [f.adaptive_avg_pool2d(x, size) for size in (1, (3, 1), (4, 3))],
        adaptive_max=lambda x: [f.adaptive_max_pool2d(x, size) for size in (1, (2, 7))],
        nearest=lambda x: [f.interpolate(x, scale_factor=factor) for factor in (2, 1.5)],
        exact=lambda x: (f.interpolate(x, (14, 3)), f.interpolate(x, (4, 9), mode="nearest-exact")),
        bilinear=lambda x: [f.interpolate(x, (9, 1), mode="bilinear", align_corners=each) for each in (False, True)],
        by_factor=lambda x: f.interpolate(x, scale_factor=1.5, mode="bilinear"),
        bicubic=lambda x: f.interpolate(x, (8, 5), mode="bicubic"),
        sampled=lambda x: [f.grid_sample(x, grid, "bilinear", each, False) for each in ("zeros", "border")],
        batch=nn.BatchNorm2d(4),
        plain_batch=nn.BatchNorm2d(4, affine=False),
        group=nn.GroupNorm(2, 4),
        instance=nn.InstanceNorm2d(4, affine=True),
    )
    return family, [(1, 4, 6, 7)]


def sequences():
    def attention(x, **options):
        return f.scaled_dot_product_attention(x[None], x[None] * 0.5, x[None] + 1, **options)

    family = Family(
        conv=nn.Conv1d(3, 2, 2, dilation=2, padding=1),
        normed=nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 2, 2)),
        up=nn.ConvTranspose1d(3, 2, 2, 2),
        pools=lambda x: (f.max_pool1d(x, 2), f.avg_pool1d(x, 3, 1, 1), f.adaptive_avg_pool1d(x, 3)),
        resized=lambda x: [f.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "linear")],
        linear=nn.Linear(4, 5),
        vector=Calling(nn.Linear(4, 2, bias=False), lambda linear, x: linear(x[0, 0])),
        products=lambda x: (x @ x.mT, x.bmm(x.mT), x[0].mm(x[1].T), x[0] @ x[1, 0], x[0, 0].outer(x[1, 0])),
        sums=lambda x: (x[0, :, 0].addmm(x[0], x[1].T, beta=2, alpha=3), x[..., :3].baddbmm(x, x.mT)),
        einsum=lambda x: (torch.einsum("bik,bjk->bij", x, x), torch.einsum("bik->kb", x)),
        attention=lambda x: (attention(x), attention(x, is_causal=True), attention(x, attn_mask=x[0, :, :3], scale=2)),
        encoder=nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
        layer=nn.LayerNorm((3, 4)),
        rms=nn.RMSNorm(4),
    )
    return family, [(2, 3, 4)]


def recurrent():
    family = Family(
        lstm=nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        gru=nn.GRU(4, 3),
        rnn=nn.RNN(4, 3, bias=False),
        rectified=nn.RNN(4, 3, nonlinearity="relu"),
        **{
            kind.__name__: Calling(kind(4, 3), lambda cell, x: cell(x[0], cell(x[1])))
            for kind in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)
        },
    )
    return family, [(2, 2, 4)]


def reductions():
    family = Family(
        sums=lambda x: (x.sum(), x.sum(1), x.sum((0, -1), True), (x > 0).sum(2), x.mean(), x.mean((1, 2), True)),
        extremes=lambda x: (x.amax(1), x.amin((0, 2), True), x.max(), x.min(), *x.max(2), *x.min(0, True)),
        positions=lambda x: (x.argmax(), x.argmax(1), x.argmin(-1, True)),
        quantifiers=lambda x: ((x > 1).any(), (x > 0).any(1), (x > -1).all(2, True)),
        spreads=lambda x: (x.var(), x.var(1, False), x.std(2, keepdim=True), *torch.var_mean(x, 1, correction=0)),
        norms=lambda x: (x.norm(), x.norm(1, 1), x.norm(3, 2), x.norm(torch.inf, 0), f.normalize(x, dim=-1)),
        others=lambda x: (x.logsumexp(1), x.prod(2), x.cumsum(1), x.softmax(1), x.log_softmax(-1)),
    )
    return family, [(2, 3, 4)]


def spectra():
    window = torch.hann_window(24)

    def stft(x, length=32, **options):
        return torch.stft(x, length, 10, 24, window, return_complex=True, **options)

    def normalized_in_place(x):
        bins = stft(x).reshape(1, 2, 17, -1)
        bins /= window.pow(2).sum().sqrt()
        return bins.abs().pow(2)

    family = Family(
        magnitudes=lambda x: (stft(x).abs(), stft(x[0], 24, center=False, normalized=True)[1:, :-1].abs()),
        parts=lambda x: (stft(x, pad_mode="constant").real, (2 * stft(x, 30, onesided=False)).mT.imag),
        pairs=lambda x: torch.view_as_real(torch.stft(x, 16, win_length=11, window=window[:11], return_complex=True)),
        whole=lambda x: (torch.fft.rfft(x, 64, norm="ortho").abs(), torch.fft.rfft(x.T, 12, 0, "forward").imag),
        two_sided=lambda x: torch.fft.fft(x.unfold(1, 20, 15)).imag,
        normalized_in_place=normalized_in_place,
    )
    return family, [(2, 50)]


FAMILIES = {
    each.__name__: each
    for each in (elementwise, movement, assignment, images, sequences, recurrent, reductions, spectra)
}
