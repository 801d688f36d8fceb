"""Words of every script, in a folder of documents and in a column of texts."""

from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmm import PgmmWarning, Text
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.features import as_table
from pgmm.features.tables.columns import Layout
from pgmm.features.tables.documents import words

SPACED = [
    "猫 吃 鱼 公园",
    "私 は コーヒー を 飲み ます 人々",
    "물 을 마시다",
    "ฉัน กิน ข้าว",
    "मैं किताब न पढ़ूँ",
    "நான் பூ",
    "می\u200cخواهم و کِتاب",  # noqa: RUF001
    "ශ්\u200dරී ලංකා",
    "צה״ל שָׁלוֹם",
    "я п'ять",
    "col·legi à ở",
]


def vocabulary(text, way, folder):
    if way == "column":
        return {*Preprocessor(Text(stop_words=None)).read([text], Layout()).y_labels}
    (folder / "a.txt").write_text(text, "utf-8")
    return {*as_table(folder).y_labels}


@pytest.mark.filterwarnings("error::pgmm.PgmmWarning")
@pytest.mark.parametrize("way", ["folder", "column"])
@pytest.mark.parametrize("text", SPACED)
def test_words_stay_whole_however_short(text, way, tmp_path):
    assert vocabulary(f"({text}).", way, tmp_path) == {*normalize("NFKC", text).split()}


@pytest.mark.parametrize("way", ["folder", "column"])
@pytest.mark.parametrize(
    "text", ["我们今天去公园散步。", "私はコーヒーを飲みます。", "วันนี้ฉันไปเดินเล่นที่สวน"]
)
def test_text_without_spaces_gets_a_warning_that_says_how_to_divide_it(text, way, tmp_path):
    with pytest.warns(PgmmWarning, match="put spaces between its words with jieba"):
        vocabulary(text, way, tmp_path)


@settings(max_examples=100)
@given(st.lists(st.sampled_from(" ".join(SPACED).split())), st.sampled_from(" \n,。、!«7_\u200b"))
def test_words_come_back_whatever_divides_them(listed, between):
    text = normalize("NFD", between.join(listed))
    assert words(text) == [normalize("NFKC", word) for word in listed]
    assert words("hy\xadphen a x-ray") == ["hyphen", "ray"]
