"""Faster forms of four layers and an optimiser. Each is tested against Flax's or Optax's own."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

Padding = tuple[tuple[int, int], tuple[int, int]]

# Unrolled image patches are multiplied in blocks of about this many values, to stay in the cache.
_BLOCK_VALUES = 1 << 20
# But a product over fewer patches than this would be spent on adding up its large result.
_BLOCK_PATCHES = 1024


def random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Uniform uint32 of `shape`, for dropout masks and shuffles.

    A keyed hash of each position (MurmurHash3's finaliser) fuses into its consumer, where Threefry
    would cost as much as a small layer. A position's bits do not depend on the array's length.
    """
    first, second = jax.random.key_data(key)[-2:]
    bits = lax.iota(jnp.uint32, int(np.prod(shape))).reshape(shape) * np.uint32(0x9E3779B1) + first
    bits = (bits ^ (bits >> 16) ^ second) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def dropout(x: jax.Array, rate: float | jax.Array, key: jax.Array) -> jax.Array:
    """Zeroes each entry of `x` with probability `rate`, and scales up the others."""
    rate = jnp.asarray(rate, jnp.float32)
    keep = random_bits(key, x.shape) >= (rate * 2.0**32).astype(jnp.uint32)
    return jnp.where(keep, x * (1 / (1 - rate)).astype(x.dtype), 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """Convolves `x` `[n, h, w, c]` with `kernel` `[k, k, c, f]`.

    Inside a loop, XLA's CPU backend runs its own convolution gradients ten or more times slower
    than outside. These are written as a forward convolution and as matrix products instead.
    """
    return _convolve(x, kernel, stride, padding)


def _convolve(
    x: jax.Array, kernel: jax.Array, stride: int, padding: Padding, dilation: int = 1
) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, (dilation, dilation), dimension_numbers=layout
    )


def _conv_forward(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> tuple:
    return _convolve(x, kernel, stride, padding), (x, kernel)


def _conv_backward(stride: int, padding: Padding, saved: tuple, dy: jax.Array) -> tuple:
    x, kernel = saved
    size = len(kernel)
    rows, columns = (
        (size - 1 - before, x.shape[axis] + before - (dy.shape[axis] - 1) * stride - 1)
        for axis, (before, _) in enumerate(padding, 1)
    )
    dx = _convolve(dy, kernel[::-1, ::-1].swapaxes(2, 3), 1, (rows, columns), stride)
    padded = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    return dx, _kernel_gradient(padded, dy, size, stride).reshape(kernel.shape)


conv.defvjp(_conv_forward, _conv_backward)


def _kernel_gradient(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    """The patches of `x` `[n, h, w, c]` times `dy` `[n, h', w', f]`: `[size * size * c, f]`."""
    n, height, width, channels = x.shape
    _, out_height, out_width, filters = dy.shape
    patch = size * size * channels
    room = max(1, max(_BLOCK_VALUES // patch, _BLOCK_PATCHES) // (out_height * out_width))
    block = max(divisor for divisor in range(1, n + 1) if n % divisor == 0 and divisor <= room)
    image, row, column, down, across = np.ix_(
        *map(np.arange, (block, out_height, out_width, size, size))
    )
    pixels = ((image * height + row * stride + down) * width + column * stride + across).ravel()

    def product(x: jax.Array, dy: jax.Array) -> jax.Array:
        patches = x.at[pixels].get(mode="promise_in_bounds").reshape(-1, patch)
        return jnp.einsum("np,nf->pf", patches, dy)

    xs, dys = x.reshape(n // block, -1, channels), dy.reshape(n // block, -1, filters)
    return lax.map(lambda pair: product(*pair), (xs, dys)).sum(0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: jax.Array, size: int) -> jax.Array:
    """The maximum of each `size` by `size` tile of `x` `[n, h, w, c]`; `size` divides `h` and `w`.

    The gradient is one elementwise pass, where XLA's is a serial scatter.
    """
    return functools.reduce(jnp.maximum, _tile_entries(x, size))


def _tile_entries(x: jax.Array, size: int) -> list[jax.Array]:
    n, height, width, channels = x.shape
    tiles = x.reshape(n, height // size, size, width // size, size, channels)
    return [tiles[:, :, down, :, across] for down, across in np.ndindex(size, size)]


def _max_pool_forward(x: jax.Array, size: int) -> tuple:
    entries = _tile_entries(x, size)
    top = functools.reduce(jnp.maximum, entries)
    winner = jnp.zeros(top.shape, jnp.int32)
    for place, entry in reversed(list(enumerate(entries))):  # The first of equals wins.
        winner = jnp.where(entry == top, place, winner)
    return top, winner


def _max_pool_backward(size: int, winner: jax.Array, dy: jax.Array) -> tuple:
    n, height, width, channels = dy.shape
    places = np.arange(size * size, dtype=np.int32).reshape(size, 1, size, 1)
    dx = jnp.where(winner[:, :, None, :, None] == places, dy[:, :, None, :, None], 0)
    return (dx.reshape(n, height * size, width * size, channels),)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def batch_norm(
    x: jax.Array, scale: jax.Array, bias: jax.Array, weights: jax.Array, epsilon: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Normalises `x` `[n, c]` by the mean and variance of its rows under `weights` `[n]`.

    Sums over rows are matrix products, and the gradient takes two of them instead of four.

    Returns:
        The result `[n, c]`, and the mean and variance `[c]`, through which no gradient flows.
    """
    return _batch_norm_forward(x, scale, bias, weights, epsilon)[0]


def _batch_norm_forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, weights: jax.Array, epsilon: float
) -> tuple:
    mean = _sum_rows(weights, x)
    variance = jnp.maximum(_sum_rows(weights, x * x) - mean * mean, 0)
    inverse = lax.rsqrt(variance + epsilon)
    y = (x - mean) * (inverse * scale) + bias
    return (y, mean, variance), (x, scale, weights, mean, inverse)


def _batch_norm_backward(epsilon: float, saved: tuple, cotangents: tuple) -> tuple:
    x, scale, weights, mean, inverse = saved
    dy, ones = cotangents[0], jnp.ones_like(weights)
    dbias = _sum_rows(ones, dy)
    dscale = _sum_rows(ones, dy * (x - mean)) * inverse
    through_statistics = weights[:, None] * (dbias + (x - mean) * (inverse * dscale))
    return (dy - through_statistics) * (inverse * scale), dscale, dbias, None


batch_norm.defvjp(_batch_norm_forward, _batch_norm_backward)


def _sum_rows(weights: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.matmul(weights, x, precision="highest")


def adadelta(learning_rate: float, rho: float, epsilon: float) -> optax.GradientTransformation:
    """`optax.adadelta`, with one square root instead of two, and so fewer passes over memory."""

    def init(params: optax.Params) -> optax.ScaleByAdaDeltaState:
        return optax.ScaleByAdaDeltaState(
            optax.tree.zeros_like(params), optax.tree.zeros_like(params)
        )

    def scaled(gradient: jax.Array, e_g: jax.Array, e_x: jax.Array) -> jax.Array:
        return gradient * jnp.sqrt((e_x + epsilon) / (e_g + epsilon))

    def update(gradients: optax.Updates, state: Any, params: Any = None) -> tuple:
        e_g = optax.tree.update_moment(gradients, state.e_g, rho, 2)
        steps = jax.tree.map(scaled, gradients, e_g, state.e_x)
        e_x = optax.tree.update_moment(steps, state.e_x, rho, 2)
        return optax.tree.scale(-learning_rate, steps), optax.ScaleByAdaDeltaState(e_g, e_x)

    return optax.GradientTransformation(init, update)
