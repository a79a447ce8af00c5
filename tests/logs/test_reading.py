"""Each form of a log gives the steps that were logged, and no others."""

import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from chainerdqn import InputError
from chainerdqn.envs.caller import Caller
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.logs import archives, read_log, tables

pytest.importorskip("pyarrow")
CLEAN = """x,town,action,reward,terminated,truncated
0.5,Zürich,1,1500.25,0,0
-2,Genève,0,0,1,0
3,Genève,0,-1,0,0
4.75,Zürich,1,2,0,1
"""
# Observation, action, reward, next observation and whether it terminates. The cut step has no next observation.
STEPS = [
    ([0.5, 0, 1], 1, 1500.25, [-2, 1, 0], False),
    ([-2, 1, 0], 0, 0, None, True),
    ([3, 1, 0], 0, -1, [4.75, 0, 1], False),
]


def steps_in(source, *in_spaces):
    log = read_log(source)
    spec, steps, frame = EnvSpec(masks=False), [], None
    signature = spec.signature_of(*in_spaces) if in_spaces else log.guess(spec)
    for record in log.records(signature):
        columns = (record[name].tolist() for name in ("begins", "action", "reward", "next_frame", "terminated"))
        for begins, action, reward, following, terminated in zip(*columns, strict=True):
            steps += [] if begins else [(frame, action, reward, None if terminated else following, terminated)]
            frame = following
    return steps


def saved(text, encoding="utf-8"):
    Path("log.csv").write_bytes(text.encode(encoding))
    return "log.csv"


GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace("1500", "1.500").replace(";0;1\n", ";FALSCH;WAHR\n")
FORMS = {
    "clean": (CLEAN, "utf-8"),
    "Excel": (CLEAN.replace("\n", "\r\n").replace("1500.25", '"$1,500.25"').replace("-1,", "(1),"), "utf-8-sig"),
    "German Excel": ("sep=;\n" + GERMAN, "cp1252"),
    "accounting": (CLEAN.replace("1500.25", '" $  1,500.25 "').replace("0,0,1,0", "0, $-   ,1,0"), "utf-8"),
    "German accounting": (GERMAN.replace(";-1;", ";-   1,00 € ;").replace(";0;0;1;", ";0; -   € ;1;"), "cp1252"),
    "accents apart": (CLEAN.replace("ü", "u\u0308", 1).replace("-2", "\uff12-"), "utf-8"),
    "Unicode text": (CLEAN.replace(",", "\t"), "utf-16"),
    "title and gaps": ("Steps,,,,,\n\n" + CLEAN.replace("\n3", "\n,,,,,\n\n3") + ",,,,,\n", "utf-8"),
    "spaces and capitals": (CLEAN.replace("action,reward", "Action,REWARD").replace(",", ", "), "utf-8"),
    "index": ("".join(f"{n or ''},{line},\n" for n, line in enumerate(CLEAN.splitlines())), "utf-8"),
    "done": (CLEAN.replace("terminated", "done").replace("2,0,1", "2,True,True"), "utf-8"),
    "episodes by turns": (
        "x,town,action,reward,done,episode\n0.5,Zürich,1,1500.25,0,b\n3,Genève,0,-1,0,a\n-2,Genève,0,0,1,b\n"
        "4.75,Zürich,1,2,0,a\n",
        "utf-8",
    ),
}


@pytest.mark.parametrize(("text", "encoding"), FORMS.values(), ids=FORMS)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_steps(text, encoding):
    assert steps_in(saved(text, encoding)) == STEPS
    assert read_log("log.csv").guess(EnvSpec()).encoding.parts[1].labels == ("Genève", "Zürich")


def test_parquet_gives_them_too_in_chunks_of_any_size(monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_VALUES", 1)
    tables.pyarrow.parquet.write_table(tables.pyarrow.csv.read_csv(saved(CLEAN)), "log.parquet")
    assert steps_in("log.parquet") == STEPS


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("\n3,", "\n\n,", "row 5 of the column 'x' is empty"),
        ("\n3,", "\n#N/A,", "row 4 of the column 'x' holds '#N/A', which is not a number"),
        ("\n3,", "\nnan,", "row 4 of the column 'x' holds 'nan', which is not a finite number"),
        ("-1,0,0", "-1,2,0", "row 4 of the column 'terminated' holds '2'"),
        ("-1,0,0", "-1,0", "row 4 has 5 cells"),
        ("3,Genève", "3,GENÈVE", "row 4 of the column 'town' holds 'GENÈVE', which is written 'Genève' elsewhere"),
        (CLEAN, "x,action,reward,done\n1,0,5,1\n2,1,n/a,1\n3,1,?,1\n", "row 3 of the column 'reward' holds 'n/a'"),
        ("terminated", "over", "add done, with 1 where an episode ends"),
        ("action", "move", "no column action"),
        ("reward", "gain", "names a column `reward`"),
        ("town", "x", "column 2 has the name 'x' of another"),
        (CLEAN, "x;action;reward;done\n1.250;0;1;0\n2.500;1;1;1\n", "row 2 .* may have decimals or thousands"),
    ],
)
def test_a_bad_cell_is_named_by_its_row_and_column(old, new, words):
    with pytest.raises(InputError, match=words):
        read_log(saved(CLEAN.replace(old, new)))


@pytest.mark.parametrize(
    ("town", "price", "encoding"),
    [
        ("Leeds", "£{}.50", "cp1252"),
        ("Ulm", "{},50 €", "cp1252"),
        ("São Paulo", "{},50 €", "cp1252"),
        ("Łódź", "{},5", "cp1250"),
        ("Přerov", "{},50 €", "cp1250"),
        ("İzmir Muğla", "{},5", "cp1254"),
        ("Казань", "{},5", "cp1251"),
        ("東京と大阪", "{}.5", "cp932"),
    ],
)
def test_excels_code_pages_are_told_from_a_few_signs(town, price, encoding):
    rows = "".join(f"{town};{n % 7};up;{price.format(n)};1\r\n" for n in range(300))
    log = read_log(saved("shop;size;action;reward;done\r\n" + rows, encoding))
    assert log.rewards.tolist() == [n + 0.5 for n in range(300)]
    assert log.guess(EnvSpec()).encoding.parts[0].labels == (town,)
    assert ("is garbled, save the table as CSV in UTF-8" in log.reading) != town.isascii()


def weeks(name, cell, *, newest_first=False, ends=False):
    """Thirty episodes of ten steps, by turns. `cell(episode, step)` fills the column `name`."""
    rows = [f"{e},{cell(e, t)},{(e + t) % 2},1,{ends and t == 9}" for t in range(10) for e in range(30)]
    return saved("\n".join([f"episode,{name},action,reward,done", *rows[:: -1 if newest_first else 1]]))


@pytest.mark.parametrize(
    ("name", "cell", "options", "words"),
    [
        ("Woche", lambda e, t: t, {"newest_first": True}, "falls from step to step.*Woche_left"),
        ("day", lambda e, t: (e + t) % 7, {"newest_first": True}, "falls from step to step"),
        ("x", lambda e, t: e * t % 5, {"newest_first": True, "ends": True}, "end in their first rows"),
        ("when", lambda e, t: f"{t + 1}/2/2025", {}, "holds dates"),
        ("when", lambda e, t: f"2025-02-1{t} 08:00", {}, "holds dates"),
        ("when", lambda e, t: f"{t + 1}-Feb-25", {}, "holds dates"),
        ("Customer ID", lambda e, t: 1000 + e, {}, "holds 30 ids"),
        ("orderId", lambda e, t: f"A{e}x{t}", {}, "holds 300 ids"),
    ],
)
def test_a_table_that_would_be_learnt_wrongly_is_refused(name, cell, options, words):
    with pytest.raises(InputError, match=words):
        read_log(weeks(name, cell, **options))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("week", lambda e, t: t),
        ("weeks_left", lambda e, t: 10 - t),
        ("state_id", lambda e, t: (e + 3 * t) % 50),
        ("shop_id", lambda e, t: e % 3),
        ("humid", lambda e, t: 10 * e + t),
    ],
)
def test_their_harmless_likes_are_read(name, cell):
    assert read_log(weeks(name, cell, ends=True)).reading == f"The observation is the columns {name}."


def test_another_column_that_counts_down_is_pointed_out():
    assert "If fuel, which counts down, tells the time" in read_log(weeks("fuel", lambda e, t: 10 - t)).reading


def test_a_policy_names_the_column_that_does_not_fit():
    log = read_log(saved(CLEAN))
    with pytest.raises(InputError, match=r"observation\['town'\] 'Bern'.*as the log had it"):
        Caller(log.named(log.guess(EnvSpec()))).read({"x": 1, "town": "Bern"}, None)


def arrays(**changes):
    given = {"observations": np.arange(5.0)[:, None], "actions": [0, 1, 0, 1, 0], "rewards": [1, 2, 3, 4, 5]}
    given |= {"terminals": [0, 1, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0]} | changes
    np.savez_compressed("log.npz", **{name: each for name, each in given.items() if each is not None})
    return "log.npz"


@pytest.mark.parametrize("chunk", [1, 2, 100])
def test_a_cut_episodes_last_step_counts_only_if_the_log_tells_where_it_led(chunk, monkeypatch):
    monkeypatch.setattr(archives, "CHUNK_VALUES", chunk)
    assert steps_in(arrays()) == [([0], 0, 1, [1], False), ([1], 1, 2, None, True), ([2], 0, 3, [3], False)]
    shuffled = steps_in(arrays(next_observations=[[7], [8], [3], [9], [6]]))
    assert [(step[0], step[3]) for step in shuffled] == [([0], [7]), ([1], None), ([2], [3]), ([3], [9]), ([4], [6])]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"terminals": None}, "no terminals"),
        ({"observations": np.zeros((6, 1))}, r"shape \(6, 1\); give a row for each of the 5"),
        ({"observations": np.array([None] * 5)}, "of type object"),
        ({"rewards": [1, 2, np.nan, 4, 5]}, "reward of step 2 is nan"),
        ({"observations": np.full((5, 2), np.inf)}, "NaN or infinity"),
        ({"terminals": [0, 0.99, 0, 0, 0]}, "not all 0 or 1"),
    ],
)
def test_bad_arrays_get_one_line(changes, words):
    with pytest.raises(InputError, match=words):
        steps_in(arrays(**changes))


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_is_found_by_its_id_or_its_folder(monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.arange(3, dtype="f")[:, None],
        actions=np.array([1, 0]),
        rewards=[5.0, 6.0],
        terminations=[False, False],
        truncations=[False, True],
    )
    spaces = {"observation_space": gymnasium.spaces.Box(0, 9, (1,)), "action_space": gymnasium.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("mine/steps-v0", [episode], **spaces)
    monkeypatch.chdir(tmp_path / "mine")
    assert steps_in("mine/steps-v0") == steps_in("steps-v0") == [([0], 1, 5, [1], False), ([1], 0, 6, [2], False)]
    with pytest.raises(InputError, match="neither a file nor a Minari dataset"):
        read_log("mine/other-v0")


def test_a_recording_of_version_1_opens_with_its_environment():
    log = read_log(path := Path(__file__).parents[1] / "data" / "log_v1.npz")
    assert (log.spec.id, log.terminated.sum()) == ("CartPole-v1", 3)
    assert [step[0] for step in steps_in(path)] == np.load(path)["observations"].tolist()


def masks_in(source, signature=None):
    log = read_log(source)
    (record,) = log.records(signature or log.guess(EnvSpec()))
    return [record[name][~record["begins"]].astype(int).tolist() for name in ("mask", "next_mask")]


def test_a_state_that_only_ends_episodes_is_known():
    steps = steps_in(arrays(observations=[0, 1, 0, 1, 0], next_observations=[1, 2, 1, 0, 2]))
    assert steps[-1] == ([1, 0, 0], 0, 5, [0, 0, 1], False)


def test_only_a_row_that_goes_on_tells_the_next_mask_and_masks_tell_of_actions_never_taken():
    masks = [[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 0]]
    found = masks_in(arrays(action_masks=masks, next_observations=[[7], [8], [3], [9], [6]]))
    assert found == [masks, [[1, 1, 1], [1, 1, 1], masks[3], [1, 1, 1], [1, 1, 1]]]


def test_masks_go_by_dimensions_and_by_the_names_of_their_columns():
    joint = EnvSpec().signature_of(spaces.Box(0, 9, (1,)), spaces.MultiDiscrete([2, 2]))
    assert masks_in(arrays(actions=[[0, 1]] * 5, action_masks=[[1, 1, 0, 1]] * 5), joint)[0][0] == [0, 1, 0, 1]
    for header, first, second in (
        ("action_mask.1,action_mask.0", 0, 1),
        ("action_mask.sell,action_mask.buy", "buy", "sell"),
    ):
        table = saved(f"x,action,reward,done,{header}\n1,{first},0,1,0,1\n2,{second},0,1,1,1\n")
        assert masks_in(table)[0] == [[1, 0], [1, 1]]


def test_columns_find_a_dicts_parts_by_name_and_a_tuples_by_order():
    table = saved("pos.0,pos.1,hp,action.turn,action.fire,reward,done\n1,2,3,2,0,0,1\n")
    one, two, three = spaces.Box(0, 9, (1,)), spaces.Box(0, 9, (2,)), spaces.Discrete(3)
    actions = spaces.Dict({"fire": three, "turn": three})
    assert steps_in(table, spaces.Dict({"hp": one, "pos": two}), actions)[0][:2] == ([3, 1, 2], 2)
    assert steps_in(table, spaces.Tuple([two, one]), spaces.MultiDiscrete([3, 3]))[0][:2] == ([1, 2, 3], 6)
    with pytest.raises(InputError, match="3 values in a row, but the agent takes 2"):
        steps_in(table, spaces.Tuple([one, one]), actions)


def test_whole_numbers_stay_whole_beside_continuous_actions():
    signature = read_log(saved("x,action.1,action.0,reward,done\n0,1,0.5,0,1\n0,4,0.75,0,1\n")).guess(EnvSpec())
    assert signature.any_actions.controls[0].table.tolist() == [[0.5, 0.625, 0.75, 0.75], [1, 2, 3, 4]]


def test_a_terminal_step_needs_no_next_observation_and_a_table_may_begin_as_a_zip_does():
    table = "PK,next_PK,action,reward,done\n1,2,0,0,0\n2,,1,5,1\n"
    assert steps_in(saved(table)) == [([1], 0, 0, [2], False), ([2], 1, 5, None, True)]
    with pytest.raises(InputError, match="row 3 of the column 'next_PK' is empty"):
        steps_in(saved(table.replace("5,1", "5,0")))


def test_parquet_may_have_lists_of_any_kind():
    import pyarrow as pa

    boards = pa.array([[[1, 2], [3, 4]]] * 2, pa.large_list(pa.list_(pa.int8(), 2)))
    columns = {"x": [7, 8], "board": boards, "action": [0, 1], "action_mask": [[True, True, False]] * 2}
    columns |= {"reward": [0, 1], "done": [False, True]}
    pa.parquet.write_table(pa.table(columns), "log.parquet")
    assert steps_in("log.parquet")[0] == ([7, 1, 2, 3, 4], 0, 0, [8, 1, 2, 3, 4], False)
    log = read_log("log.parquet")
    row = Caller(log.named(log.guess(EnvSpec()))).read({"board": [[1, 2], [3, 4]], "x": 7}, {"action_mask": [1, 0, 0]})
    assert row["next_frame"].tolist() == [[7, 1, 2, 3, 4]]
    for name, cells in {"reward": [[0, 1]] * 2, "x": [b"\xff"] * 2, "board": [[1], []]}.items():
        pa.parquet.write_table(pa.table(columns | {name: cells}), "log.parquet")
        with pytest.raises(InputError, match=f"row [12] of the column '{name}'"):
            read_log("log.parquet")


def test_names_that_may_have_been_meant_otherwise_are_pointed_out():
    table = saved("x,Episode_ID,timeout,next_action,action,reward,done\n1,1,0,0,0,0,1\n")
    told = [(log := read_log(each)).describe(log.guess(EnvSpec())) for each in (table, arrays(truncations=[0] * 5))]
    assert all(f"If {name} tells" in told[0] for name in ("Episode_ID", "timeout", "next_action"))
    assert "If x" not in told[0] and told[1].endswith("It does not use truncations.")


def test_a_table_in_a_zip_or_in_parts_gets_its_own_remedy():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    Path("log.parquet").mkdir()
    for name, words in {"log.zip": "unpack it", "log.parquet": "join its parts"}.items():
        with pytest.raises(InputError, match=words):
            read_log(name)
