"""Team files: roles, their prompts and scopes, and the policy's thresholds."""

import shutil
import tomllib
from pathlib import Path
from typing import Annotated, get_args

import msgspec

from eventflow.core.actions import Action
from eventflow.core.errors import EventflowError
from eventflow.core.options import Policy, Role, Team
from eventflow.core.units import parse_duration_ms

BUILTIN_TEAMS = ("solo", "lab")
_FOLDER = Path(__file__).parent / "teams"
_TOOLS = [
    tag
    for kind in get_args(Action)
    if (tag := kind.__struct_config__.tag) not in ("invalid", "choose_anchor", "reapply")
]
_DEFAULT = Policy()
_Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000_000)]


class _RoleSection(Role, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class _PolicySection(msgspec.Struct, forbid_unknown_fields=True):
    rewinds: bool = _DEFAULT.rewinds
    plateau: _Count = _DEFAULT.plateau
    least_gain: Annotated[float, msgspec.Meta(ge=0, le=1e300)] = _DEFAULT.least_gain
    failures: _Count = _DEFAULT.failures
    repeats: Annotated[int, msgspec.Meta(ge=2, le=1_000_000_000)] = _DEFAULT.repeats
    idle_replies: _Count = _DEFAULT.idle_replies
    drafts: _Count = _DEFAULT.drafts
    branch_timebox: str | None = None
    command_timeout: str | None = None
    stall: str | None = None


class _TeamFile(msgspec.Struct, forbid_unknown_fields=True):
    lead: str
    roles: dict[str, _RoleSection]
    policy: _PolicySection = msgspec.field(default_factory=_PolicySection)


def team_file(name: str) -> Path:
    """The file behind `--team`: a built-in name, a file, or a folder that holds team.toml."""
    path = _FOLDER / name if name in BUILTIN_TEAMS else Path(name).expanduser().absolute()
    return path / "team.toml" if path.is_dir() else path


def load_team(name: str) -> Team:
    path = team_file(name)
    try:
        file = msgspec.convert(tomllib.loads(_read(path)), _TeamFile)
        policy = msgspec.structs.asdict(file.policy)
        for key in ("branch_timebox", "command_timeout", "stall"):
            if (text := policy.pop(key)) is not None:
                policy[f"{key}_ms"] = parse_duration_ms(text)
        roles = {name: Role(**msgspec.structs.asdict(role)) for name, role in file.roles.items()}
        if not file.policy.rewinds:
            roles = {name: _without_finish(role) for name, role in roles.items()}
        team = Team(lead=file.lead, roles=roles, policy=Policy(**policy))
        _check_roles(team)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, ValueError) as error:
        raise EventflowError(
            f"{path} is not a valid team: {error}. `eventflow team new DIR` writes one to compare with."
        ) from None
    role_prompts(name, team)
    return team


def _without_finish(role: Role) -> Role:
    return msgspec.structs.replace(role, tools=tuple(tool for tool in role.tools if tool != "finish"))


def _check_roles(team: Team) -> None:
    if team.lead not in team.roles:
        raise ValueError(f"the lead, {team.lead!r}, is not among the roles")
    for name, role in team.roles.items():
        if unknown := [tool for tool in role.tools if tool not in _TOOLS]:
            raise ValueError(f"{name} has the unknown tool {unknown[0]!r}; the tools are {', '.join(_TOOLS)}")
        if name == team.lead and "report" in role.tools:
            raise ValueError(f"{name} is the lead, and so has no one to `report` to")
        if name != team.lead and ("report" not in role.tools or {"delegate", "finish"} & set(role.tools)):
            raise ValueError(
                f"{name} is a specialist, and so needs `report`, and neither `delegate` nor `finish`"
            )
    if not any("submit" in role.tools for role in team.roles.values()):
        raise ValueError("no role has the tool `submit`, so nothing could ever be scored")


def role_prompts(name: str, team: Team) -> dict[str, str]:
    """Each role's prompt, read from the team's current files."""
    return {role: _read(team_file(name).parent / spec.prompt).strip() for role, spec in team.roles.items()}


def copy_team(name: str, into: Path) -> Path:
    if into.exists() and (not into.is_dir() or any(into.iterdir())):
        raise EventflowError(f"{into} already holds something. Name a new or empty folder.")
    shutil.copytree(_FOLDER / name, into, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return into / "team.toml"


def _read(path: Path) -> str:
    if not path.is_file():
        raise EventflowError(f"The team needs {path}, which is no file. Use --team solo, lab or a team.toml.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise EventflowError(f"Cannot read {path}: {error}. Save it as UTF-8, readable by you.") from None


def with_reapply(team: Team) -> Team:
    """Where a rejected attempt is taken back, whoever may submit or edit can bring it back."""
    roles = dict(team.roles)
    for name, role in roles.items():
        if {"submit", "edit_file"}.intersection(role.tools):
            roles[name] = msgspec.structs.replace(role, tools=(*role.tools, "reapply"))
    return msgspec.structs.replace(team, roles=roles)
