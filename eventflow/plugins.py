"""The one table that names the plug-ins. The commands hand it to the engine, which imports none of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from eventflow.agents.researcher import agent_for, logins_for
from eventflow.compute.interface import Cluster, Sandbox
from eventflow.core.options import Options
from eventflow.repository.kind import RepositoryKind
from eventflow.researchers.floor import floor_for
from eventflow.researchers.model.researcher import model_for
from eventflow.runtime.seams import Plugins
from eventflow.tables.baseline.researcher import baseline_for
from eventflow.tables.forecasts.baseline import forecaster_for
from eventflow.tables.forecasts.kind import ForecastKind
from eventflow.tables.kind import TableKind
from eventflow.tasks.kind import PackageKind


def _connect_ray(options: Options, sandbox: Sandbox) -> Cluster:
    from eventflow.cluster.placement import RayCluster  # Ray is optional, and slow to import.

    return RayCluster(options, sandbox)


PLUGINS = Plugins(
    task_kinds=(RepositoryKind(), ForecastKind(), TableKind(), PackageKind()),
    researchers=(agent_for, model_for),
    floor_setters=(forecaster_for, baseline_for, floor_for),
    connect_cluster=_connect_ray,
    logins=logins_for,
)


def predict_frame(path: Path, frame: Any, notify: Callable[[str], None]) -> Any:
    """For `Run.predict`. Only tables can predict, so it is no part of a seam."""
    from eventflow.tables import predicting

    return predicting.predict_frame(PLUGINS, path, frame, notify)
