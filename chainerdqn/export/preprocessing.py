"""The metadata that tells a reader of an ONNX file how to make its inputs."""

import contextlib
import json

from chainerdqn.envs.atari import Atari, AtariProtocol
from chainerdqn.envs.spec import EnvSpec


def metadata(spec: EnvSpec | None) -> dict[str, str]:
    if spec is None:
        return {"preprocessing": "The model does not say how its observations were made."}
    entries = {"environment": json.dumps(spec.to_mapping())}
    sentences = _atari(spec.atari) if spec.game else ["A frame is the environment's observation."]
    if spec.stack > 1:
        sentences.append(f"An input is the last {spec.stack} frames, oldest first; an episode's first frame fills in.")
    if spec.game:
        with contextlib.closing(Atari(spec.game, spec.atari)) as game:
            entries["actions"] = json.dumps(game.action_names)
            if game.screen.background is not None:
                entries["background"] = json.dumps(game.screen.background.tolist(), separators=(",", ":"))
    return {"preprocessing": " ".join(sentences), **entries}


def _atari(protocol: AtariProtocol) -> list[str]:
    sentences = [f"The game is played with {protocol.describe()}."]
    if protocol.screen == "raw":
        sentences.append("A frame is the RGB screen reshaped, not transposed, to 3 x height x width.")
    else:
        source = "the brighter of the last two RGB screens in each pixel" if protocol.max_of_two else "the RGB screen"
        height, width = protocol.size
        sentences.append(f"A frame is {source}, made grey and shrunk by area to {height} x {width}, as OpenCV does.")
    if protocol.subtract_background:
        sentences.append("Each pixel is then replaced by its absolute difference from the entry `background`.")
    return [*sentences, "Pixels stay from 0 to 255."]
