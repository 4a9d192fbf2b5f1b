"""The model clients that a run's options call for, checked before anything is logged or paid for."""

import os

from msgspec.structs import replace

from eventflow.compute.secrets import WITHHELD
from eventflow.core.errors import EventflowError
from eventflow.core.options import NO_MODEL, Options, Team
from eventflow.models import keys
from eventflow.models.client import Endpoint, ModelClient
from eventflow.models.prices import known_price


def names_a_model(options: Options) -> bool:
    """Whether eventflow itself is to call a model. An agent calls its own."""
    return options.model != NO_MODEL and options.agent is None


def check_role_models(options: Options, team: Team) -> None:
    if unknown := [role for role in options.role_models if role not in team.roles]:
        raise EventflowError(f"--role-model names {unknown[0]!r}, but the roles are {', '.join(team.roles)}.")


def model_clients(options: Options, team: Team, cache_key: str) -> dict[str, ModelClient]:
    """One for each model that plays a role."""
    check_role_models(options, team)
    if not names_a_model(options):
        if options.role_models or not options.baseline or options.team == "lab":
            raise EventflowError("--team lab, --role-model and --no-baseline need a model. Add --model NAME.")
        return {}
    names = {
        options.role_models.get(name) or role.model or options.model for name, role in team.roles.items()
    }
    if NO_MODEL in names:
        raise EventflowError("The baseline researcher cannot play a role in a team. Name a model for it.")
    if WITHHELD in f"{options.model_options} {options.base_url}":
        raise EventflowError("The log keeps no secrets, so give --model-option and --base-url again.")
    endpoints = [_endpoint(name, options, cache_key) for name in sorted(names)]
    clients = {endpoint.model: ModelClient(endpoint) for endpoint in endpoints}
    for endpoint in endpoints:
        if options.max_cost is not None and not known_price(endpoint):
            raise EventflowError(
                f"--max-cost cannot be kept, as the price of {endpoint.model} at this endpoint is unknown. "
                "Give --price IN,OUT in USD a million tokens, or use --max-total-tokens."
            )
    return clients


def _endpoint(model: str, options: Options, cache_key: str) -> Endpoint:
    endpoint = Endpoint(model, options.base_url, None, options.model_options, options.price, cache_key)
    variable = keys.variable_for(endpoint)
    if "?" in (options.base_url or ""):
        raise EventflowError(f"--base-url cannot have a query. Leave it out; a key goes in {variable}.")
    key = keys.find(endpoint, os.environ)
    if not key and not options.base_url:
        raise EventflowError(
            f"--model {model} needs a service. Set {variable} for {endpoint.url}, or give --base-url "
            "(as in http://localhost:11434/v1) for any other."
        )
    return replace(endpoint, api_key=key)
