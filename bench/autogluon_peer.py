"""AutoGluon's side of bench/tables.py. It runs in an environment of its own, without eventflow."""

import sys
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

folder = Path(sys.argv[1])
target, metric, seconds, cpus = sys.argv[2:]
train, test = (pd.read_csv(folder / "table" / f"{name}.csv", index_col="row") for name in ("train", "test"))
kind = {"rmse": "regression", "roc_auc": "binary", "log_loss": "multiclass"}[metric]
predictor = TabularPredictor(target, problem_type=kind, eval_metric=metric, path=str(folder / "models"))
predictor.fit(
    train,
    presets="best_quality",
    num_stack_levels=0,
    dynamic_stacking=False,
    time_limit=int(seconds),
    num_cpus=int(cpus),
    num_gpus=0,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
)
if kind == "regression":
    answer = predictor.predict(test).to_frame(target)
else:
    answer = predictor.predict_proba(test).add_prefix(f"{target}_proba_")
answer.to_csv(folder / "answer.csv")
print(len(predictor.model_names()), "models:", *predictor.model_names())
