"""Matches a checkpoint's cameras to an env's. The model tells cameras apart by order alone, so order is kept."""

from collections.abc import Collection, Mapping, Sequence

from flowrl.base.errors import require

_PREFIX = "observation.images."


def is_placeholder(key: str) -> bool:
    return key.startswith(f"{_PREFIX}empty_camera_")


def match_cameras(
    declared: Sequence[str],
    offered: Collection[str] | None,
    mapping: Mapping[str, str],
    rename_map: Mapping[str, str],
    with_stats: Collection[str],
) -> dict[str, str]:
    """Return the new key of each declared camera that is in use.

    Args:
        declared: The checkpoint's image keys, in order.
        offered: The env's image keys, or None to accept any.
        mapping: The user's choice, from checkpoint camera to env camera. Cameras it leaves out are dropped.
        rename_map: The checkpoint's saved map, from the training dataset's keys to its own.
        with_stats: Keys that the checkpoint has statistics for, which are those the training dataset had.
    """
    # A real camera may have been given a placeholder's name.
    real = {*rename_map.values(), *with_stats, *map(_key, mapping)}
    declared = [key for key in declared if key in real or not is_placeholder(key)]
    sides = f"The checkpoint has {_names(declared)}; the env has {_names(offered or [])}."
    if mapping:
        chosen = {_key(old): _key(new) for old, new in mapping.items()}
        unknown = [key for key in chosen if key not in declared]
        require(not unknown, f"policy.cameras names {_names(unknown)}, which the checkpoint lacks. {sides}")
        matched = {key: chosen[key] for key in declared if key in chosen}
    else:
        originals = {new: old for old, new in rename_map.items()}
        used = [key for key in declared if key in originals or key in with_stats] or declared
        matched = {key: originals.get(key, key) for key in used}
        if offered is not None:  # the env may have a camera under the policy's name, in place of the dataset's
            taken = set(matched.values())
            matched = {
                key: old if old in offered or key not in set(offered) - taken else key for key, old in matched.items()
            }
    require(
        len(set(matched.values())) == len(matched), f"policy.cameras gives one env camera to several inputs. {sides}"
    )
    absent = [key for key in matched.values() if offered is not None and key not in offered]
    example = ",".join(f"{_short(old)}:{_short(new)}" for old, new in zip(declared, offered or [], strict=False))
    require(
        not absent,
        f"The env has no camera {_names(absent)}. {sides} Map the cameras that the policy was trained on, "
        f"for example '+policy.cameras={{{example}}}'.",
    )
    return matched


def _key(name: str) -> str:
    return name if name.startswith("observation.") else _PREFIX + name


def _short(key: str) -> str:
    return key.removeprefix(_PREFIX)


def _names(keys: Collection[str]) -> str:
    return str([_short(key) for key in keys])
