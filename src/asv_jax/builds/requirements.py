"""Package requirements, as users write them."""

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from asv_jax.errors import UserError


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text.strip())
    except InvalidRequirement:
        raise UserError(f"{text!r} is not a package requirement. Write it like flax or flax==0.10.2.") from None


def parse_package_name(requirement: str) -> str:
    return canonicalize_name(parse_requirement(requirement).name)


def is_pinned(requirement: Requirement) -> bool:
    """Return whether `requirement` names an exact version or a URL, which exempts it from the date cutoff."""
    return bool(requirement.url) or any(spec.operator in ("==", "===") for spec in requirement.specifier)
