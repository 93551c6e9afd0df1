"""Infers from a class name, in many languages, whether the class is a healthy leaf and so must raise no alert."""

import re
import unicodedata

# Whole words, for languages that separate words with spaces and have little inflection.
_HEALTHY_WORDS = {
    "English": "healthy normal",
    "French": "sain saine sains saines",
    "Indonesian and Malay": "sehat sihat",
    "Persian": "سالم",
    "Portuguese": "saudável saudáveis sadia sadio",
    "Spanish": "sana sano sanas sanos saludable",
    "Swahili": "afya",
    "Turkish": "sağlıklı",  # noqa: RUF001 (its dotless i)
    "Vietnamese": "khỏe",
}
_NEGATING_WORDS = "not non un no não pas tidak tak kurang bukan không bila isiyo lisilo yasiyo hakuna değil не غیر"
# Substrings, for the other languages: those that mean healthy, and those that negate them.
_HEALTHY_SUBSTRINGS = {
    "Assamese and Bengali": ("সুস্থ স্বাস্থ্যকর", "অসুস্থ অস্বাস্থ্যকর"),
    "Chinese and Japanese": ("健康 健全 正常 无病 無病", "不健 非健 亚健 亞健 不正常 非正常 ない"),
    "Georgian": ("ჯანსაღ ჯანმრთელ", "არაჯან"),
    "Hindi and Nepali": ("स्वस्थ निरोग", "अस्वस्थ नहीं"),
    "Korean": ("건강 정상", "불건강 비정상 않"),
    "Malayalam": ("ആരോഗ്യ", "മില്ലാ"),
    "Russian": ("здоров", "нездоров"),
    "Sinhala": ("නිරෝගී නීරෝගී නිරෝගි", "නොවන"),
    "Tamil": ("ஆரோக்கிய", "மற்ற மில்லா"),
    "Thai": ("สุขภาพดี ปกติ", "ผิดปกติ ไม่"),
}
_NO_DISEASE_PHRASES = ({"no", "disease"}, {"disease", "free"}, {"non", "diseased"})
_FOLIAGE_WORDS = {"tea", "leaf", "leaves", "shoot", "bud", "background"}
_CHINESE_FOLIAGE_WORDS = {"叶", "叶片", "叶子", "茶叶", "葉", "葉片", "茶葉", "嫩芽", "背景"}


def split_words(name: str) -> set[str]:
    """Return the lower-case words of a name in `snake_case`, `CamelCase` or plain text."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", _strip_accents(name))}


def is_healthy_class_name(name: str) -> bool:
    """Return True for `healthy`, `Healthy Tea Leaf`, `健康茶叶` or `leaf`, and False for `unhealthy` or `leaf_rust`."""
    words = split_words(name)
    if any(phrase <= words for phrase in _NO_DISEASE_PHRASES):
        return True
    if words & split_words(_NEGATING_WORDS):
        return False
    if words & split_words(" ".join(_HEALTHY_WORDS.values())):
        return True
    text = _strip_accents(name).lower()
    for healthy_substrings, negating_substrings in _HEALTHY_SUBSTRINGS.values():
        if any(substring in text for substring in healthy_substrings.split()):
            return not any(substring in text for substring in negating_substrings.split())
    return bool(words - {"tea"}) and words <= _FOLIAGE_WORDS | _CHINESE_FOLIAGE_WORDS


def _strip_accents(text: str) -> str:
    """Remove the accents of Latin letters, which directory names often omit."""
    decomposed = unicodedata.normalize("NFKD", text.replace("ı", "i"))  # noqa: RUF001 (Turkish)
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed))
