import json
import re
import resource
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import CommitOperationDelete, HfApi, ModelCard, ModelInfo
from safetensors.torch import load_file, save_file

from flowrl.adapters.stock import StockPolicy
from flowrl.checkpoints import differences
from flowrl.evaluation.parity import survival
from support.commands import run_command, toy_arguments, train
from support.models import flowrl_actions, load, save_smolvla, stock_actions

EMBEDDINGS = "model.vlm_with_expert.vlm.model.text_model.embed_tokens.weight"
INSTRUCTION = "Go ``` <b>on</b>, 'now'"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A short run from a policy that stock lerobot loads in bf16."""
    root = tmp_path_factory.mktemp("export")
    start = save_smolvla(root / "start", "bfloat16")
    settings = [f"env.instruction={INSTRUCTION}", "algo.lr=1e-4", "algo.kl_target=null", "policy.stock_rounding=false"]
    assert run_command("train", toy_arguments(start, root / "run", *settings)) == 0
    return root / "run"


def exported(run, folder, *others):
    arguments = [f"policy.path={run}", f"dir={folder}", "policy.device=cpu", "eval.episodes=6", *others]
    assert run_command("export", arguments) == 0
    return json.loads((folder / "export.json").read_text())


@pytest.mark.slow
def test_an_export_reports_what_stock_loading_keeps(run, tmp_path, monkeypatch):
    monkeypatch.delattr(HfApi, "create_repo")
    report, summary = exported(run, tmp_path / "out"), json.loads((run / "summary.json").read_text())
    assert report["stock"] == summary["final"]  # down to the jerk, which the exact expert does not give
    assert report["exact"]["jerk"] != summary["final"]["jerk"]
    assert report["before_rl"] == summary["baseline"]
    assert 0.05 < report["update"]["weights_kept"] < 0.95
    assert report["update"]["relative_error"] > 0.05
    assert not (tmp_path / "out/rl_state.pt").exists()
    assert run_command("diff", [f"a={run}", "b=out"]) == 0

    card = ModelCard.load(tmp_path / "out/README.md")
    assert card.data.library_name == "lerobot"
    assert f"({report['stock']['successes']}/6, 95% interval" in card.text
    assert f"````text\n{INSTRUCTION}\n````" in card.text
    assert str(run.parent) not in card.text
    assert str(tmp_path) not in card.text


def test_the_exact_form_gives_flowrls_actions_in_stock_lerobot(run, tmp_path):
    report = exported(run, tmp_path / "out", "exact=true")
    assert report["update"] == {"weights_kept": 1, "share_kept": 1, "relative_error": 0}
    adapter = load(run, backbone_dtype="float32")
    ours = flowrl_actions(adapter)
    assert np.abs(stock_actions(tmp_path / "out", adapter) - ours).max() < 1e-5
    assert np.abs(stock_actions(run / "last", adapter) - ours).max() > 1e-4


def test_survival_of_an_update_of_which_one_weight_is_rounded_away():
    before, exact = {"w": torch.ones(3)}, {"w": torch.tensor([1, 1 + 2**-10, 1 + 2**-7])}
    kept = survival(before, exact, {"w": exact["w"].bfloat16()})
    assert kept.as_dict() == pytest.approx({"weights_kept": 0.5, "share_kept": 64 / 65, "relative_error": 65**-0.5})


def test_an_export_whose_actions_differ_is_not_written(run, tmp_path, monkeypatch, refused):
    act = StockPolicy.act
    monkeypatch.setattr(StockPolicy, "act", lambda *arguments: act(*arguments) + 0.01)
    assert "actions differ" in refused("export", f"policy.path={run}", "dir=out", "exact=true")
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


@pytest.mark.slow
def test_an_upload_sends_the_backbone_to_a_repository_of_its_own(run, tmp_path, monkeypatch, refused):
    def commit(_, name, additions, **options):
        for addition in additions:
            if isinstance(addition, CommitOperationDelete):
                deleted.append(addition.path_in_repo)
                continue
            file = tmp_path / name / addition.path_in_repo
            file.parent.mkdir(parents=True, exist_ok=True)
            with addition.as_file() as stream:
                file.write_bytes(stream.read())

    made, deleted, public = {}, [], {"me/open"}
    monkeypatch.setattr(HfApi, "repo_info", lambda _, name: ModelInfo(id=name, private=name not in public))
    monkeypatch.setattr(HfApi, "list_repo_files", lambda _, name: [".gitattributes", "config.json", "old.bin"])
    monkeypatch.setattr(HfApi, "create_repo", lambda _, name, private, exist_ok: made.update({name: private}))
    monkeypatch.setattr(HfApi, "create_commit", commit)
    exported(run, tmp_path / "out", "exact=true", "upload=true", "repo_id=me/pick")
    assert made == {"me/pick": True, "me/pick-backbone": True}
    assert deleted == ["old.bin"] * 2
    assert "is public" in refused("export", f"policy.path={run}", "dir=again", "upload=true", "repo_id=me/open")
    assert not list(tmp_path.glob("me/open*"))
    shutil.rmtree(tmp_path / "out")
    assert not any(str(run.parents[1]).encode() in file.read_bytes() for file in tmp_path.glob("me/**/*.*"))
    adapter = load(run, backbone_dtype="float32")
    assert stock_actions("me/pick", adapter) == pytest.approx(flowrl_actions(adapter), abs=1e-5)


def test_a_full_disk_is_one_line_with_the_path(run, refused):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        message = refused("export", f"policy.path={run}", "dir=out", "env.batch=2")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.fullmatch(r"error: Cannot write .*out/.*model.safetensors: .*too large.*\n", message)


@pytest.mark.slow
def test_export_refusals(run, tiny, tmp_path, refused):
    assert "name the env" in refused("export", f"policy.path={tiny}")
    assert "Add upload=true" in refused("export", f"policy.path={run}", "repo_id=me/pick")
    assert "owner/name" in refused("export", f"policy.path={run}", "upload=true")
    assert "not empty" in refused("export", f"policy.path={run}", f"dir={run}")
    assert "another architecture" in refused("export", f"policy.path={run}", "baseline=starter")


@pytest.fixture
def diff(tiny, tmp_path, capsys):
    """Compares the tiny policy with a copy whose weights were edited. Returns the exit code and the output."""

    def compare(edit):
        weights = {name: tensor.clone() for name, tensor in load_file(tiny / "model.safetensors").items()}
        edit(weights)
        save_file(weights, shutil.copytree(tiny, tmp_path / "b, é", dirs_exist_ok=True) / "model.safetensors")
        return run_command("diff", [f"a={tiny}", "b=b, é"]), capsys.readouterr().out

    return compare


def test_diff_tells_each_kind_of_difference(diff):
    bias = "model.action_out_proj.bias"
    assert diff(lambda weights: None)[0] == 0
    for edit, expected in [
        (lambda weights: weights.pop(bias), f"Only in a:\n  {bias}"),
        (lambda weights: weights.update(new=torch.tensor(1)), "Only in b:\n  new"),
        (lambda weights: weights.update({bias: torch.zeros(2, 2)}), f"{bias}: [16] -> [2, 2]"),
        (lambda weights: weights.update({bias: weights[bias].double()}), f"F32 -> F64: {bias}"),
        (lambda weights: weights[bias][3:5].add_(0.25), "model.action_out_proj: 2 of 1,040 values"),
        (lambda weights: weights[bias][:1].fill_(torch.nan), "largest inf"),
        (
            lambda weights: [weights[f"model.state_proj.{each}"].mul_(1.5) for each in ("weight", "bias")],
            "size 5.00e-01",
        ),
    ]:
        code, output = diff(edit)
        assert code == 1
        assert expected in output


def test_diff_tells_added_tokens_from_the_base_vocabulary_across_blocks(diff, monkeypatch):
    def edit(weights):
        weights[EMBEDDINGS][[1, 40, 41, 42, 200]] += 1
        weights[EMBEDDINGS] = torch.cat([weights[EMBEDDINGS], torch.zeros(2, 96)])

    monkeypatch.setattr(differences, "_BLOCK", 41 * 96)
    _, output = diff(edit)
    assert "added tokens differ (1): 1 '<image>'" in output
    assert "base vocabulary differ (4): 40-42, 200" in output
    assert "only in b (2)" in output


def test_diff_counts_normalisation_statistics_and_reads_shards(tiny, tmp_path, capsys):
    copy = shutil.copytree(tiny, tmp_path / "copy")
    weights = load_file(tiny / "model.safetensors")
    shards = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: weights[name] for name in weights if shards[name] == shard}, copy / shard)
    (copy / "model.safetensors").unlink()
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert run_command("diff", [f"a={tiny}", "b=copy"]) == 0
    (file,) = copy.glob("policy_postprocessor*.safetensors")
    save_file({name: tensor + (name == "action.mean") for name, tensor in load_file(file).items()}, file)
    assert run_command("diff", [f"a={tiny}", "b=copy"]) == 1
    assert "unnormalizer_processor/action: 2 of" in capsys.readouterr().out


def test_diff_of_reward_models(robometer, robometer_nf4, tmp_path, capsys):
    assert run_command("diff", [f"a={robometer_nf4}", f"b={robometer_nf4}"]) == 0
    assert run_command("diff", [f"a={robometer}", f"b={robometer_nf4}"]) == 1
    assert "BF16 -> NF4" in capsys.readouterr().out
    change = differences.differences(robometer, robometer_nf4).changes
    assert 0.05 < change["model.model.language_model.layers.1.mlp.up_proj.weight"].relative < 0.15
    assert not change["model.model.language_model.embed_tokens.weight"].changed  # stored under its tied name

    weights = {name: tensor.clone() for name, tensor in load_file(robometer / "model.safetensors").items()}
    weights["model.lm_head.weight"][[7, -1]] += 1
    save_file(weights, shutil.copytree(robometer, tmp_path / "tuned") / "model.safetensors")
    assert run_command("diff", [f"a={robometer}", "b=tuned"]) == 1
    assert "added tokens differ (1): 267 '<|prog_token|>'" in capsys.readouterr().out


def test_diff_exits_with_2_on_any_error(tiny, tmp_path, monkeypatch, refused):
    assert "Set b" in refused("diff", f"a={tiny}")
    assert "does not exist" in refused("diff", f"a={tiny}", "b=absent")
    (tmp_path / "bad.safetensors").write_text("nothing")
    assert "damaged" in refused("diff", f"a={tiny}", "b=bad.safetensors")
    monkeypatch.delattr(differences, "_compare")
    assert run_command("diff", [f"a={tiny}", f"b={tiny}"]) == 2


def test_a_run_whose_start_was_overwritten_is_not_compared_with_the_newcomer(tiny, tmp_path, refused):
    start = shutil.copytree(tiny, tmp_path / "start")
    train(start, tmp_path / "mine", "train.iterations=2")
    shutil.copy(tmp_path / "mine/last/model.safetensors", start)
    assert "no longer the checkpoint that the run began from" in refused("export", "policy.path=mine", "dir=out")
    assert run_command("export", ["policy.path=mine", f"baseline={tiny}", "dir=out"]) == 0
