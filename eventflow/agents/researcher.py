"""A coding agent's turn. To the core it is a model's: one prompt, and one reply with its calls."""

import asyncio
import os
from pathlib import Path

from msgspec.structs import replace

from eventflow.agents import checks
from eventflow.agents.claude_code import ClaudeCode
from eventflow.agents.codex import Codex
from eventflow.agents.conversation import Conversation
from eventflow.agents.failures import UnfitError
from eventflow.agents.interface import Account, Agent, AgentReply, Brief
from eventflow.agents.program import Program
from eventflow.compute.interface import Sandbox
from eventflow.compute.secrets import WITHHELD
from eventflow.core.errors import EventflowError
from eventflow.core.options import NO_MODEL, Options, Team
from eventflow.core.values import Spend, Traits
from eventflow.models.prices import spend_of
from eventflow.models.values import Endpoint, Failure, Json, RawCall, Reply, well_formed
from eventflow.researchers.interface import Researcher, TurnView
from eventflow.researchers.model.clients import check_role_models
from eventflow.researchers.model.prompts import Prompt
from eventflow.researchers.model.researcher import ConversingResearcher
from eventflow.researchers.model.team import role_prompts
from eventflow.researchers.model.tools import definitions

AGENTS: dict[str, type[Agent]] = {"claude-code": ClaudeCode, "codex": Codex}
_CHARS_PER_TOKEN = 4  # For a service that reports no counts.
_WHERE_TOOLS_ACT = (
    "Your tools act in the task's workspace. Any other working directory that you are told of is empty, "
    "and out of their reach."
)


class AgentResearcher(ConversingResearcher):
    _program: Program
    _account: Account

    def __init__(self, agent: Agent, options: Options, team: Team) -> None:
        super().__init__(role_prompts(options.team, team))
        self.traits = Traits(name=agent.name, metered=True, converses=True)
        self._agent = agent
        self._options = options
        self._team = team
        self._usd_per_input_token: dict[str | None, float | None] = {}  # By the model that is asked for.
        # By worker: the lead's conversation, and a specialist's while one is at work.
        self._conversations: dict[tuple[str, int], Conversation] = {}
        self._guidance: dict[tuple[str, int], int] = {}  # How much of it each conversation began with.
        self._running: set[asyncio.Task[None]] = set()
        self._unfit: Failure | None = None

    def prepare(self, sandbox: Sandbox, scratch: Path) -> list[str]:
        agent = self._agent
        self._program, version = checks.installed(agent, sandbox, scratch)
        self._account = checks.signed_in(self._program, self._options.base_url)
        if self._account.is_login and sandbox.mode == "none":
            raise EventflowError(
                f"With no sandbox, commands could read the login of {agent.title}. Leave --sandbox none out, "
                "or give it a key with a spending limit."
            )
        asked = dict.fromkeys(self._model_of(role) for role in self._team.roles)
        models = [self._try_out(model) for model in asked]
        notice = (
            f"{agent.title} {version} has only eventflow's tools, and bills {self._account.label} "
            f"for {', '.join(models)}."
        )
        if self._account.is_login:
            notice += " That uses up your plan's limits, so check its terms. Costs are shown at API prices."
        return [notice]

    async def close(self) -> None:
        for key in list(self._conversations):
            self._end(key)
        await asyncio.gather(*self._running)

    def _model_of(self, role: str) -> str | None:
        model = self._options.role_models.get(role) or self._team.roles[role].model or self._options.model
        return None if model == NO_MODEL else model

    def _brief(self, model: str | None, system: str, tools: tuple[str, ...]) -> Brief:
        effort = self._options.model_options.get("effort")
        return Brief(system=system, tools=definitions(tools), model=model, effort=effort and str(effort))

    def _try_out(self, model: str | None) -> str:
        """Returns the model that the agent uses when it is asked for this one."""
        tools = self._team.roles[self._team.lead].tools
        reply = checks.try_out(self._program, self._brief(model, "This is a trial.", tools))
        cost = self._spend(reply, checks.TRIAL_TOKENS).cost
        if cost is None and self._options.max_cost is not None:
            raise EventflowError(
                f"--max-cost cannot be kept, as the price of {reply.model} is unknown. "
                "Give --price IN,OUT in USD a million tokens, or use --max-total-tokens."
            )
        self._usd_per_input_token[model] = None if cost is None else cost / checks.TRIAL_TOKENS
        return model or f"its default model ({reply.model}, unless the account has another)"

    def _spend(self, reply: AgentReply, sent_guess: int) -> Spend:
        """The user's price comes first, then the agent's own figure, and then the price list."""
        tokens = replace(reply.tokens, cost=None) if self._options.price else reply.tokens
        endpoint = Endpoint(reply.model, self._account.base_url, price=self._options.price)
        written_chars = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
        return spend_of(endpoint, tokens, sent_guess, written_chars // _CHARS_PER_TOKEN)

    def _estimate(self, turn: TurnView, model: str, input_tokens: int) -> Spend:
        price = self._usd_per_input_token[self._model_of(turn.request.role)]
        cost = None if price is None else price * input_tokens
        return Spend(input_tokens=input_tokens, cost=cost, estimated=True)

    async def _complete(self, turn: TurnView, model: str, prompt: Prompt) -> Reply | Failure:
        if self._unfit:
            return self._unfit
        key = (turn.worker.name, len(turn.worker.threads))
        goes_on = False
        try:
            outcome = await self._bring_up_to_date(key, turn, prompt).next_outcome()
            if isinstance(outcome, Failure):
                return outcome
            result = self._result(outcome, self._spend(outcome, prompt.chars // _CHARS_PER_TOKEN))
            goes_on = isinstance(result, Reply) and result.finish == "done" and turn.request.purpose == "act"
            return result
        except UnfitError as error:
            self._unfit = Failure(kind="refused", message=str(error), answered=True)
            return self._unfit
        finally:
            if not goes_on:
                self._end(key)

    def _bring_up_to_date(self, key: tuple[str, int], turn: TurnView, prompt: Prompt) -> Conversation:
        worker, depth = key
        self._end((worker, depth + 1))
        system = f"{prompt.messages[0].body['content']}\n\n{_WHERE_TOOLS_ACT}"
        brief = self._brief(self._model_of(turn.request.role), system, prompt.tools)
        # A model rightly distrusts orders in a tool's result, so the user's words begin a new conversation.
        guidance = len(turn.state.steering) + len(turn.state.withdrawals)
        conversation = self._conversations.get(key)
        if conversation and self._guidance[key] == guidance and conversation.go_on(brief, prompt):
            return conversation
        self._end(key)
        conversation = Conversation(self._program, self._account, brief, prompt)
        self._conversations[key] = conversation
        self._guidance[key] = guidance
        self._running.add(conversation.session.ended)
        conversation.session.ended.add_done_callback(self._running.discard)
        return conversation

    def _end(self, key: tuple[str, int]) -> None:
        if conversation := self._conversations.pop(key, None):
            conversation.session.stop()

    def _result(self, reply: AgentReply, spend: Spend) -> Reply | Failure:
        title = self._agent.title
        if spend.cost is None and self._options.max_cost is not None:
            problem = (
                f"--max-cost cannot be kept: {title} used {reply.model}, at an unknown price. Give --price."
            )
            return Failure(kind="refused", message=problem, spend=spend, answered=True)
        if reply.finish == "done" and not (reply.calls or reply.text.strip()):
            return Failure(kind="empty", message=f"{title} gave an empty reply.", spend=spend, answered=True)
        calls = reply.calls if reply.finish == "done" else []
        calls = [RawCall(call.id, call.name, well_formed(call.arguments)) for call in calls]
        text = well_formed(reply.text)
        message: Json = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in calls
            ]
        usage = {"model": reply.model, **reply.usage}
        return Reply(message=message, text=text, calls=calls, finish=reply.finish, spend=spend, usage=usage)


def agent_for(options: Options, team: Team, run_key: str | None) -> Researcher | None:
    if options.agent is None:
        return None
    if options.agent not in AGENTS:
        raise EventflowError(f"There is no agent {options.agent!r}. Choose {' or '.join(AGENTS)}.")
    agent = AGENTS[options.agent]()
    if run_key is not None:
        _check_options(agent, options, team)
    return AgentResearcher(agent, options, team)


def logins_for(options: Options) -> list[Path]:
    """Those of every agent, as a run can be handed from one to another."""
    if options.agent is None:
        return []
    return [path for agent in AGENTS.values() for path in agent().login_paths()]


def _check_options(agent: Agent, options: Options, team: Team) -> None:
    check_role_models(options, team)
    if unknown := [name for name in options.model_options if name != "effort"]:
        raise EventflowError(
            f"{agent.title} makes its own requests, so --model-option {unknown[0]} cannot reach them. "
            "The one option that it takes is effort."
        )
    if WITHHELD in (options.base_url or ""):
        raise EventflowError("The log keeps no secrets, so give --base-url again.")
    for name in agent.login_variables:
        if name in options.pass_env and name in os.environ:
            raise EventflowError(f"--pass-env {name} would show commands the login. Leave it out.")
