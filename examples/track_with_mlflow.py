"""Log a run to MLflow, in a local database. Needs `pip install mlflow`; `mlflow ui` then shows it."""

import os

import chainerdqn

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before the import, so that nothing leaves this machine

import mlflow


class Tracker(chainerdqn.Callback):
    def __init__(self):
        self.client, self.run_id = mlflow.MlflowClient("sqlite:///mlflow.db"), None

    def on_start(self, run):
        if self.run_id is None:
            self.run_id = self.client.create_run(experiment_id="0", run_name=run.folder.name).info.run_id
            settings = [mlflow.entities.Param(name, str(value)) for name, value in run.settings.items()]
            self.client.log_batch(self.run_id, params=settings)

    def on_record(self, run, record):
        for name in record.keys() & {"score", "loss"}:
            self.client.log_metric(self.run_id, f"{record['kind']}/{name}", record[name], step=record["step"])

    def on_end(self, run):
        self.client.set_terminated(self.run_id)

    # The id rides in the checkpoints, so a resume goes on in the same MLflow run.
    def get_state(self):
        return {"run_id": self.run_id}

    def set_state(self, state):
        self.run_id = state["run_id"]


run = chainerdqn.train("mlp", steps=1000, callbacks=[Tracker()])
chainerdqn.resume(run.folder, steps=2000, callbacks=[Tracker()])
