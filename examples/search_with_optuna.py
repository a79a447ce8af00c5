"""Search over settings with Optuna, which prunes the trials that fall behind. Needs `pip install optuna`."""

import tempfile

import optuna

import chainerdqn


class Report(chainerdqn.Callback):
    def __init__(self, trial):
        self.trial = trial

    def on_evaluation(self, run, evaluation):
        self.trial.report(evaluation.score, run.steps)
        if self.trial.should_prune():
            raise optuna.TrialPruned  # the run is saved, and then this reaches Optuna


def objective(trial):
    settings = {
        "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        "n_step": trial.suggest_int("n_step", 1, 10),
    }
    with tempfile.TemporaryDirectory() as folder:
        run = chainerdqn.train(
            "mlp", out=folder, steps=2000, warmup=200, eval_every=500, callbacks=[Report(trial)], quiet=True, **settings
        )
    return chainerdqn.evaluate(run.model, episodes=5).mean


study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
)
study.optimize(objective, n_trials=8)
print(study.best_params, study.best_value)
