import pytest

from archbench import InputError
from archbench.suite.load import load


@pytest.fixture
def read(tmp_path):
    def write_and_load(text, *overrides):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "s.yaml", overrides)[0]

    return write_and_load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_it_is_meant(read, encoding):
    text = "title: 模型\r\nmodels: [yolov3]\r\ntrain: {lr: 1e-3}\r\n"
    text += "data:\r\n  classes: {no: [on, 7]}\r\nlatency:\r\n"
    suite = read(text.encode(encoding))
    assert (suite.title, suite.train.lr, suite.data.classes) == ("模型", 0.001, {"no": ["on", "7"]})


def test_anchors_and_merges(read):
    suite = read("models:\n- &base {model: yolov3, width: 0.5, name: A}\n- {<<: *base, name: B}")
    assert [(row.name, row.arguments) for row in suite.models] == [
        ("A", {"width": 0.5}),
        ("B", {"width": 0.5}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epoch: 3", r"line 3: unknown key `train.epoch`. Did you mean 'epochs'"),
        ("epochs: 3", r"line 2: .* Did you mean `train.epochs`"),
        ("train: {lr: 1}\ntrain: {lr: 2}", r'line 3: .*duplicate key "train"'),
        ("train: {epochs: 0}", r"line 2: `train.epochs` should be greater than or equal to 1"),
        ("train: {epochs: true}", r"should be a number"),
        ("train: {lr: .nan}", r"`train.lr` should be a finite"),
        ("train: {lr_decay: 0.9}", r"needs `schedule: exponential`"),
        ("title:\xa0x\ntrain: {}", r"line 2 has a no-break space"),
        ("train: 30", r"`train` should be a mapping with keys from: epochs"),
        ("train:\n\tepochs: 3", r"line 3: .*indent with spaces"),
        ("accuracy: {protocol: kitti}", r"'coco', 'voc' or 'voc07'"),
        ("data: {split: {train: 0.5}}", r"add up to 0.7"),
        ("data: {classes: {a: [Car], b: [car]}}", r"under both 'a' and 'b'"),
        ("title: !!python/object/apply:os.getcwd []", r"line 2: `title`"),
        ("a: " + "[" * 5000, r"nested 32 deep"),
        ("a: &a [*a]", r"aliases included"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), r"aliases"),
        ("#" * 1_000_001, r"the limit for a suite"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_name_the_place_and_the_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(f"models: [yolov3]\n{text}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a suite"),
        ("title: x", "`models` is missing"),
        ("models: []", "at least 1 item"),
        ("models: [yolov3, yolov3]", "2 rows are named 'yolov3'"),
        ("models: [{name: A}]", "`models.0.model` is missing"),
        ("models: [3]", "a model is a zoo name"),
        (b"title: caf\xe9", "saved as UTF-8"),
    ],
)
def test_wrong_documents(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_set_wins_over_the_suite_and_keeps_the_rest(read):
    text = "models: [{model: yolov3}, elwnet-b]\ntrain: {epochs: 9, batch: 4, lr: 1}"
    changes = ["train={epochs: 2}", "train.augment.scale=[0.5,1]", "models.0.width=0.5", "train.lr=null"]
    suite = read(text, *changes, "models.1.width=0.25")
    assert (suite.train.epochs, suite.train.batch, suite.train.lr) == (2, 4, 2e-3)
    assert suite.train.augment.scale == (0.5, 1)
    assert [row.arguments for row in suite.models] == [{"width": 0.5}, {"width": 0.25}]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epochs", "write KEY=VALUE"),
        ("train.epoch=3", r"^--set train.epoch=3: .*Did you mean 'epochs'"),
        ("trian.epochs=3", r"^--set trian.epochs=3: .*Did you mean 'train'"),
        ("size=3", r"Did you mean `conditions.size`"),
        ("models.4.size=3", r"use 0 to 0"),
    ],
)
def test_a_wrong_set(read, override, message):
    with pytest.raises(InputError, match=message):
        read("models: [yolov3]", override)


def test_backbones_is_the_papers_table_3(project):
    suite, _ = load("backbones")
    recipe = suite.train
    assert (recipe.epochs, recipe.batch, recipe.optimizer, recipe.lr) == (100, 32, "adam", 1e-3)
    assert (recipe.schedule, recipe.lr_decay, recipe.weight_decay, recipe.warmup) == (
        "exponential",
        0.94,
        5e-4,
        0,
    )
    assert [row.published.map50 for row in suite.models] == [0.8112, 0.7744, 0.7824, 0.7884, 0.7858]
