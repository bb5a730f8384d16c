"""Which layers are worth taking from an engine."""

import torch

from mla_tune import _layouts
from mla_tune._handle import Handle
from mla_tune.engines import decline_if
from mla_tune.errors import InvalidArgumentError, UnsupportedError
from mla_tune.routes import Geometry, Step, Table, read_route


def fused_handle(geometry: Geometry, device: torch.device, table: Table | None) -> Handle:
    """Raises UnsupportedError if such a layer must stay with the engine."""
    decline_if(device.type not in _layouts.DEVICE_TYPES, f"there are no kernels for the device {device.type}")
    try:
        handle = Handle(geometry, device, table)
    except InvalidArgumentError as refusal:
        raise UnsupportedError(str(refusal)) from refusal
    route = read_route(handle.choose(Step(1, 1, 1)).route)
    # The work and the workspace of `bmm` grow with the engine's longest context, whatever the lengths.
    unfused = route.match == "fallback" and (route.kernel or "").startswith("bmm")
    decline_if(unfused, f"no fused kernel takes dims of {geometry.qk_dim}/{geometry.v_dim}")
    return handle
