"""The metadata that tells a reader of an ONNX file how to make its inputs."""

import contextlib
import json

from chainerdqn.envs.spec import EnvSpec


def metadata(spec: EnvSpec | None) -> dict[str, str]:
    if spec is None:
        return {"preprocessing": "The model does not say how its observations were made."}
    entries = {"environment": json.dumps(spec.to_mapping())}
    entries["observations"] = json.dumps(spec.observations_as_json())
    sentences = [f"An input is {spec.describe_observations()}."]
    if spec.stack > 1:
        sentences.append("An episode's first frame fills in for those before it.")
    if spec.game:
        sentences.append(f"The game is played with {spec.game_protocol.describe()}.")
        with contextlib.closing(spec.make_game()) as game:
            entries["actions"] = json.dumps(game.action_names)
            if game.screen.background is not None:
                entries["background"] = json.dumps(game.screen.background.tolist(), separators=(",", ":"))
                sentences.append("The entry `background` holds the background.")
    return {"preprocessing": " ".join(sentences), **entries}
