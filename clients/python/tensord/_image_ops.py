"""The daemon's ops on images, as methods. docs/images.md has their rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ._base_array import A, Operand
from ._ops import Ops

# One value for all spatial axes, or one for each.
PerAxis: TypeAlias = "int | Sequence[int]"


class ImageOps(Ops[A]):
    # ---- Convolutions ----

    def conv(
        self,
        x: Operand,
        w: Operand,
        bias: Operand | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: str | None = None,
        tf32: bool = False,
    ) -> A:
        """activation(x convolved with w, + bias), over 1 to 3 spatial axes."""
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._one("conv", x, w, bias, **window, activation=activation, tf32=tf32)

    def conv_transpose(
        self,
        x: Operand,
        w: Operand,
        bias: Operand | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: str | None = None,
        tf32: bool = False,
    ) -> A:
        """The transposed convolution, which is also the gradient of conv's x."""
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        rest = {"output_padding": output_padding, "activation": activation, "tf32": tf32}
        return self._one("conv_transpose", x, w, bias, **window, **rest)

    def conv_grad_weight(
        self,
        x: Operand,
        grad: Operand,
        kernel_size: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        tf32: bool = False,
    ) -> A:
        """The gradient of conv's w, from that of its result."""
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._one("conv_grad_weight", x, grad, kernel_size=kernel_size, **window, tf32=tf32)

    # ---- Resizing ----

    def max_pool(
        self,
        x: Operand,
        kernel_size: PerAxis,
        *,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> A:
        """The greatest value in each window."""
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        return self._one("max_pool", x, **window, dilation=dilation, ceil_mode=ceil_mode)

    def avg_pool(
        self,
        x: Operand,
        kernel_size: PerAxis,
        *,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> A:
        """The mean of each window."""
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        return self._one(
            "avg_pool", x, **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad
        )

    def upsample(
        self,
        x: Operand,
        size: PerAxis | None = None,
        *,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
    ) -> A:
        """Resizes the spatial axes, to a size or by factors."""
        method = {"mode": mode, "align_corners": align_corners}
        return self._one("upsample", x, size=size, scale_factor=scale_factor, **method)

    # ---- Norms ----

    def batch_norm(
        self,
        x: Operand,
        running_mean: Operand | None = None,
        running_var: Operand | None = None,
        gamma: Operand | None = None,
        beta: Operand | None = None,
        *,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> tuple[A, A, A]:
        """Normalizes each channel. Gives y, and the running mean and variance after the call."""
        attrs = {"training": training, "momentum": momentum, "eps": eps}
        inputs = [x, running_mean, running_var, gamma, beta]
        y, new_mean, new_var = self._apply("batch_norm", inputs, attrs, 3)
        return y, new_mean, new_var

    def batch_norm_grad(
        self,
        x: Operand,
        grad: Operand,
        running_mean: Operand | None = None,
        running_var: Operand | None = None,
        gamma: Operand | None = None,
        *,
        training: bool = False,
        eps: float = 1e-5,
    ) -> tuple[A, A, A]:
        """The gradients of batch_norm's x, gamma and beta, from that of its y."""
        attrs = {"training": training, "eps": eps}
        inputs = [x, grad, running_mean, running_var, gamma]
        of_x, of_gamma, of_beta = self._apply("batch_norm_grad", inputs, attrs, 3)
        return of_x, of_gamma, of_beta

    def group_norm(
        self,
        x: Operand,
        gamma: Operand | None = None,
        beta: Operand | None = None,
        *,
        groups: int,
        eps: float = 1e-5,
    ) -> A:
        """Normalizes each group of an image's channels, then scales and shifts each channel."""
        return self._one("group_norm", x, gamma, beta, groups=groups, eps=eps)

    def group_norm_grad(
        self,
        x: Operand,
        grad: Operand,
        gamma: Operand | None = None,
        *,
        groups: int,
        eps: float = 1e-5,
    ) -> tuple[A, A, A]:
        """The gradients of group_norm's x, gamma and beta, from that of its result."""
        attrs = {"groups": groups, "eps": eps}
        of_x, of_gamma, of_beta = self._apply("group_norm_grad", [x, grad, gamma], attrs, 3)
        return of_x, of_gamma, of_beta

    # ---- Networks ----

    def unet(
        self,
        x: Operand,
        *weights: Operand | None,
        model: str | None = None,
        upsample: str | None = None,
        align_corners: bool | None = None,
    ) -> A:
        """A whole U-Net: a loaded one, or one of each layer's weight and bias."""
        return self._one(
            "unet", x, *weights, model=model, upsample=upsample, align_corners=align_corners
        )
