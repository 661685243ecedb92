"""A torch module whose `state_dict` keys are declared, and so independent of attribute names."""

from collections.abc import Mapping
from typing import Any, ClassVar

from gym_atlas.utils.extras import explain_missing_extra

with explain_missing_extra("baselines"):
    from torch import nn


class StoredModule(nn.Module):
    """Translates keys in hooks, so that files written with `torch.save` also survive a rename.

    Attributes:
        stored_attributes: The attribute for each stored key: submodules, parameters and
            persistent buffers. Any others, such as those of a user's subclass, keep their names.
    """

    stored_attributes: ClassVar[Mapping[str, str]] = {}

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_write_stored_keys)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_read_stored_keys)  # type: ignore[no-untyped-call]


def _write_stored_keys(module: StoredModule, tensors: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename_keys(tensors, prefix, {name: key for key, name in module.stored_attributes.items()})


def _read_stored_keys(module: StoredModule, tensors: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename_keys(tensors, prefix, module.stored_attributes)


def _rename_keys(tensors: dict[str, Any], prefix: str, new_names: Mapping[str, str]) -> None:
    """Replace the first component after `prefix` in each key, in place and in order."""
    removed = {key: tensors.pop(key) for key in list(tensors) if key.startswith(prefix)}
    for key, tensor in removed.items():
        name, dot, suffix = key.removeprefix(prefix).partition(".")
        tensors[prefix + new_names.get(name, name) + dot + suffix] = tensor
