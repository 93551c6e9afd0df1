import unicodedata

import pytest

from edge.inference.class_names import is_healthy_class_name

HEALTHY_NAMES = """健康茶叶, 健康葉, 正常叶片, 茶叶, 健全葉, 건강한 잎, स्वस्थ पत्ती, সুস্থ পাতা, නිරෝගී,
ஆரோக்கியமான இலை, ആരോഗ്യമുള്ള ഇല,
lá khỏe mạnh, la_khoe_manh, Daun Sehat, daun_sihat, Sağlıklı, SAĞLIKLI, saglikli_yaprak, jani lenye afya,
ใบปกติ, برگ سالم, No Disease, disease-free leaf,
Здоровый лист, ჯანსაღი, hoja sana, folha saudável, feuille saine, 0_healthy, 健康 (healthy)"""  # noqa: RUF001
DISEASE_NAMES = """不健康, 不健康茶叶, 亚健康,
茶叶枯病, 茶饼病, 炭疽病, 비정상, अस्वस्थ पत्ती, অসুস্থ পাতা, ஆரோக்கியமற்ற இலை, lá không khỏe,
daun tidak sehat, cacar daun, Sağlıksız, jani lisilo na afya, ใบผิดปกติ, ناسالم, нездоровый,
no sana, insano, unhealthy"""  # noqa: RUF001


@pytest.mark.parametrize("form", ["NFC", "NFD"])  # macOS stores names decomposed
@pytest.mark.parametrize(
    ("names", "expected"), [(HEALTHY_NAMES, True), (DISEASE_NAMES, False)], ids=["healthy", "diseased"]
)
def test_is_healthy_class_name_covers_languages_of_tea_regions(names, expected, form):
    normalized_names = [unicodedata.normalize(form, name.strip()) for name in names.split(",")]
    assert [name for name in normalized_names if is_healthy_class_name(name) != expected] == []
