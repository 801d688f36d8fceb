"""DINOv2's tokens, and the geometry of features that have no size."""

import json
import shutil
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from cats import paste_cat, paste_cats
from pycocotools.mask import area, decode
from safetensors.torch import load_file, save_file
from skimage import data
from typer.testing import CliRunner

import pgmm
from pgmm.cli.main import app
from pgmm.detection.evaluation import intersection_over_union
from pgmm.features import Dinov2, extract
from pgmm.features.cached import CachedFeatures
from pgmm.features.extractors import dinov2_network
from pgmm.features.extractors.dinov2_network import Network, arithmetic
from pgmm.features.extractors.dinov2_weights import checkpoint
from pgmm.features.extractors.linear_kernel import LENGTH, IntegerLinear
from pgmm.models import ConditionalGeometry

ERRORS = {"float32": 1e-4, "int16": 0.003, "bfloat16": 0.03}  # of tokens, by each arithmetic


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with an untrained network, whose tokens each depend on their own patch."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, layerscale_value=0.0))
    network.embeddings.position_embeddings.data.zero_()
    network.save_pretrained(folder := tmp_path_factory.mktemp("weights"))
    return folder


def assert_the_librarys(folder, products, error):
    transformers = pytest.importorskip("transformers")
    if products == "bfloat16" != arithmetic():
        pytest.skip("this processor has no bfloat16")
    pixels = (cv2.resize(data.chelsea(), (140, 98)) / 64 - 2).astype(np.float32)
    plain = transformers.AutoModel.from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32
    )
    with torch.no_grad():
        outputs = plain(torch.from_numpy(pixels).permute(2, 0, 1)[None], output_attentions=True)
    expected = outputs.last_hidden_state[0], outputs.attentions[-1][0, :, 0].T
    found = Network(checkpoint(str(folder)), "cpu", products)(pixels)
    for own, true in zip(found, expected, strict=True):
        assert own.dtype == np.float32
        assert np.linalg.norm(own - true.numpy()) < error * true.norm()


@pytest.mark.parametrize(("products", "error"), ERRORS.items())
def test_one_pass_gives_the_librarys_own_tokens_and_attention(dinov2_weights, products, error):
    assert_the_librarys(dinov2_weights.folder, products, error)


@pytest.mark.parametrize("products", ERRORS)
@pytest.mark.parametrize(
    ("kind", "options", "stored"),
    [
        ("Dinov2Model", {}, torch.float16),
        ("Dinov2Model", {"use_swiglu_ffn": True}, torch.bfloat16),
        ("Dinov2ForImageClassification", {"qkv_bias": False, "patch_size": 7}, torch.float32),
        ("Dinov2WithRegistersModel", {}, torch.float32),
        ("Dinov2WithRegistersForImageClassification", {"use_swiglu_ffn": True}, torch.float16),
    ],
)
def test_so_does_every_kind_of_checkpoint_in_any_precision(
    tmp_path, kind, options, stored, products
):
    kind = getattr(pytest.importorskip("transformers"), kind)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 14}
    network = kind(kind.config_class(**sizes | options))
    for tensor in network.parameters():
        tensor.data.normal_(std=0.2)
    network.to(stored).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len([*tmp_path.glob("*.safetensors")]) > 1
    assert_the_librarys(tmp_path, products, ERRORS[products])


@pytest.mark.parametrize("shape", [(1, 1, 1), (6, 16, 2), (7, 17, 33), (257, 40, 1536)])
def test_the_integer_layer_is_within_its_rounding_and_never_overflows(shape):
    (rows, outputs, width), rng = shape, np.random.default_rng(0)
    inputs, weight = (
        np.float32(rng.normal(size=(count, width)) * 10 ** rng.uniform(-6, 6, (count, 1)))
        for count in (rows, outputs)
    )
    if rows > 5:  # the largest sums, the largest entry, and a row without a length
        weight[1], weight[2] = 3, -np.eye(width)[0]
        inputs[:5] = *weight[:3], -weight[1], np.zeros(width)
    bias, layer = np.ones(outputs, np.float32), IntegerLinear(weight, np.ones(outputs, np.float32))
    lengths = np.outer(*(np.linalg.norm(each, axis=1) for each in (inputs, weight)))
    error = layer(inputs) - (inputs.astype(float) @ weight.T + bias)
    assert (abs(error) <= lengths * width**0.5 / LENGTH + 1e-6).all()
    with pytest.raises(ValueError, match=f"takes {width} inputs"):
        layer(np.tile(inputs, 2))


def test_the_cache_tells_weights_and_arithmetics_apart(tiny, tmp_path, monkeypatch):
    cv2.imwrite(str(photo := tmp_path / "cat.png"), data.chelsea())
    extractor = Dinov2(weights=shutil.copytree(tiny, tmp_path / "weights"))
    [before] = extract(photo, extractor)
    tensors = load_file(file := tmp_path / "weights" / "model.safetensors")
    save_file(tensors | {"layernorm.weight": -tensors["layernorm.weight"]}, file)
    [after] = extract(photo, extractor)
    np.testing.assert_array_equal(after.features.descriptor, -before.features.descriptor)
    stored = []
    for name in *ERRORS, "cuda":
        monkeypatch.setattr(dinov2_network, "arithmetic", lambda name=name: name)
        stored.append(CachedFeatures(photo.read_bytes(), extractor).read() is not None)
    assert sum(stored) == 1


def test_offline_a_cached_model_is_used_and_another_is_named(tiny, tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for name in "whole", "part":
        home = tmp_path / f"models--test--{name}"
        shutil.copytree(tiny, snapshot := home / "snapshots" / (40 * "a"))
        (home / "refs").mkdir()
        (home / "refs" / "main").write_text(40 * "a")
    (snapshot / "model.safetensors").unlink()
    for name in "test/part", "test/absent":
        with pytest.raises(pgmm.InputError, match=f"{name}: .*go online once"):
            Dinov2(weights=name)(data.chelsea())
    monkeypatch.setattr(hub, "snapshot_download", None)  # online too, the hub is not asked
    found, expected = (Dinov2(weights=each)(data.chelsea()) for each in ("test/whole", tiny))
    np.testing.assert_array_equal(found.descriptor, expected.descriptor)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_weights_that_are_cut_short_are_named(tiny, tmp_path, name):
    file = shutil.copytree(tiny, tmp_path / "weights") / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(pgmm.InputError, match="damaged or incomplete"):
        Dinov2(weights=file.parent)(data.chelsea())


def test_a_token_lies_on_its_patch_inside_the_padding(tiny):
    photo = np.full((300, 400, 3), 255, np.uint8)
    photo[20:244, 30:366] = np.random.default_rng(0).integers(40, 110, (224, 336, 1))
    photo[76:104, 254:282] = 250, 0, 0
    found = Dinov2(weights=tiny, count=96)(photo)
    odd = np.linalg.norm(found.descriptor - np.median(found.descriptor, 0), axis=1).argmax()
    assert (len(found), found.frame) == (96, (30, 20, 366, 244))
    assert (*found.position[odd], found.radius[odd]) == pytest.approx((268, 90, 28))


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (3000, 9), (40, 40)])
def test_any_shape_gives_a_bounded_grid_and_a_blank_photo_none(tiny, shape):
    extractor, noise = (
        Dinov2(weights=tiny),
        np.random.default_rng(0).integers(256, size=(*shape, 3)),
    )
    found = extractor(noise.astype(np.uint8))
    assert len(found) <= 1.5 * extractor.count and (found.position < shape[::-1]).all()
    assert len(extractor.most_salient(found)) <= len(found)
    assert len(extractor(np.full((*shape, 3), 9, np.uint8))) == 0


def test_what_is_missing_is_named_with_its_remedy(tiny, tmp_path, monkeypatch):
    photo = data.chelsea()
    for folder in tmp_path, tmp_path / "gone":
        with pytest.raises(pgmm.InputError, match=r"no folder with a config.*--weights"):
            Dinov2(weights=folder)(photo)
    monkeypatch.chdir(tiny.parent)
    assert Dinov2(weights=tiny.name).weights == str(tiny)
    angled = {"geometry": pgmm.models.ConditionalGeometry(rotation_invariant=True)}
    for arguments, message in (angled, "Dinov2 gives none"), ({"preset": "paper"}, "SIFT"):
        with pytest.raises(pgmm.InputError, match=message):
            pgmm.GrammarModel(features="dinov2", **arguments).fit([photo])
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(pgmm.InputError, match=r"pip install '\.\[deep\]'"):
        Dinov2(weights="test/other")(photo)


def test_without_sizes_the_shape_is_recovered_and_scale_costs_little():
    corners, geometry = [(0, 0), (5, 0), (5, 5), (0, 8)], ConditionalGeometry(sized=False)
    nodes = [pgmm.Node(*at, 0.5, own) for at, own in zip(corners, 3 * np.eye(4), strict=True)]
    sketch = pgmm.Sketch([nodes], shares=[0.99, 0.01], geometry=geometry, clutter=5)
    scenes = sketch.sample(60)
    rough = pgmm.Sketch([[replace(n, y=0.8 * n.y) for n in nodes]], geometry=geometry, clutter=5)
    model = pgmm.GrammarModel(start=rough, background=[*sketch.sample(60, seed=1)]).fit(scenes)
    truth, start, fitted = (
        p["triplet.mean"] for p in (sketch.parameters, rough.parameters, model.parameters_)
    )
    # Each triplet moves from its start to the truth as far as its photos outweigh its prior.
    # The two that skip a node are seen in a tenth as many.
    seen = len(scenes) * 0.9**3 * torch.tensor([[1], [0.1], [0.1], [1]])
    left = geometry.prior_strength / (geometry.prior_strength + seen)
    assert truth.shape == (4, 2) and (start - truth).abs().max() > 0.3
    torch.testing.assert_close(fitted - truth, left * (start - truth), atol=0.03, rtol=0)
    jittered = [
        replace(s, radius=s.radius * np.exp(0.1 * torch.randn(len(s)).numpy())) for s in scenes
    ]
    assert model.score(jittered) == pytest.approx(model.score(scenes), abs=0.2)
    halved = [replace(scene, radius=scene.radius / 2) for scene in scenes]
    assert model.score(halved) > model.score(scenes) - 2


def test_the_command_learns_a_cat_with_weights_that_then_move(dinov2_weights, tmp_path):
    def run(*words):
        return CliRunner().invoke(app, [*map(str, words)])

    paste_cats(tmp_path / "train", 9, rng := np.random.default_rng(0))
    box = paste_cat(tmp_path / "test" / "cat.png", data.astronaut(), 180, rng)
    cv2.imwrite(str(tmp_path / "test" / "none.png"), data.brick()[:300, :300])
    shutil.copytree(dinov2_weights.folder, weights := tmp_path / "weights")
    model = tmp_path / "cat.pgmm"
    learnt = run(
        "learn", tmp_path / "train", "-o", model, "--features", "dinov2", "--weights", weights
    )
    assert learnt.exit_code == 0 and "rough" not in learnt.stderr
    assert "of the regions found" in learnt.stdout
    shutil.move(weights, tmp_path / "moved")
    result = run("detect", model, tmp_path / "test", "--weights", tmp_path / "moved", "--masks")
    [found], nothing = (json.loads(line)["objects"] for line in result.stdout.splitlines())
    assert intersection_over_union(found["box"], box) > 0.5 and nothing == []
    inside = decode(found["mask"])[box[1] : box[3], box[0] : box[2]].sum()
    assert inside > 0.8 * area(found["mask"]) > 0.4 * 180**2
