"""Stop training as soon as an evaluation reaches a score."""

import chainerdqn


class StopAt(chainerdqn.Callback):
    def __init__(self, score):
        self.score = score

    def on_evaluation(self, run, evaluation):
        print(f"step {run.steps}: {evaluation.score:.0f}")
        if evaluation.score >= self.score:
            run.stop()


run = chainerdqn.train("mlp", eval_every=1000, eval_episodes=5, callbacks=[StopAt(150)], quiet=True)
print(run)
