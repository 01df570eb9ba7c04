"""Reads processor options, and refuses those that would have no effect."""

import inspect
import json
import warnings
from collections.abc import Iterable
from typing import Any

from vlmgauge.core.errors import ModelError

# These describe the arrays that go in and out, which is the service's business.
_PLUMBING = {
    "data_format",
    "device",
    "disable_grouping",
    "do_convert_rgb",
    "input_data_format",
    "return_row_col_info",
    "return_tensors",
}
# Options that transformers reads only while another is on.
_SWITCHES = {
    "size": "do_resize",
    "min_pixels": "do_resize",
    "max_pixels": "do_resize",
    "crop_size": "do_center_crop",
    "rescale_factor": "do_rescale",
    "image_mean": "do_normalize",
    "image_std": "do_normalize",
    "pad_size": "do_pad",
    "min_patches": "crop_to_patches",
    "max_patches": "crop_to_patches",
    "pan_and_scan_max_num_crops": "do_pan_and_scan",
    "pan_and_scan_min_crop_size": "do_pan_and_scan",
    "pan_and_scan_min_ratio_to_activate": "do_pan_and_scan",
}


def parse_options(processor: Any, given: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Keyword arguments for each call of the processor.

    They go with the call because a processor's own defaults override what its image processor was
    built with.
    """
    options = {name: _value(text) for name, text in given}
    known = _options_read_by(processor.image_processor)
    settings = {**vars(processor.image_processor), **getattr(processor, "images_kwargs", {})}
    settings.update(options)
    for name, value in options.items():
        if name not in known:
            raise ModelError(
                f"{type(processor.image_processor).__name__} does not use the option {name!r}. "
                f"It uses: {', '.join(sorted(known))}."
            )
        if value is None:
            raise ModelError(f"The processor option {name} needs a value.")
        if (switch := _SWITCHES.get(name)) in known and not settings.get(switch):
            raise ModelError(f"The processor option {name} has no effect unless {switch}=true.")
    if options.keys() & {"min_pixels", "max_pixels"}:
        # These still work, and will be refused above when they no longer do.
        warnings.filterwarnings("ignore", "Passing `min_pixels` and `max_pixels`", FutureWarning)
    return options


def _options_read_by(image_processor: Any) -> set[str]:
    """Every image processor accepts the common options, but names only those that it reads."""
    read: set[str] = set()
    for step in ("_preprocess", "_preprocess_image_like_inputs"):
        if method := getattr(image_processor, step, None):
            read.update(inspect.signature(method).parameters)
    # Its own options may be folded into others first, as max_pixels is into size.
    for cls in type(image_processor).__mro__:
        own = vars(cls).get("_standardize_kwargs")
        if own and cls.__name__ != "BaseImageProcessor":
            read.update(inspect.signature(own).parameters)
    return read.intersection(image_processor.valid_kwargs.__annotations__) - _PLUMBING


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
