"""The tokeniser against Stanford's, on text as people and language models write it."""

import shutil
from random import Random

import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from changewise.metrics.tokens import tokenize

PHRASES = """
12.5%|about 30 %|10-15%|10%\u201315%|~20%|<5%|>50 m|≥3 ha|≈40%|±2 m|+12%|-3.5%|0.5 km²|3km2
1,200 m^2|30m x 40m|30\u00d740 m|5 sq. km|10 m/s|3 km/h|0.5-m pixels|2.5m-wide roads|45°N|20°C
45° angle|35.2°E|100-meter|6ft|12 ft. walls|$1.5M|$2,000|US$5|€3 million|£40|¥500|5¢|50 per cent
1e-3|10^3|(north)|(see Fig. 2)|[roads]|{trees}|(a)|b)|(1)|(e.g., roofs)|(i.e. gone)|(~3 ha)
(2019-2021)|house(s)|"before"|'after'|\u201cbefore\u201d|\u2018after\u2019
\u201cthe \u2018new\u2019 one\u201d|«after»|``old''|"A"|'A' and 'B'|"new,"|`pre_image`
the road\u2019s edge|the roads\u2019 edges|it\u2019s|isn\u2019t|they\u2019ve|can\u2019t|won't
shouldn't've|Xi'an|Xi\u2019an|Hawai'i|O'Hare|L'Aquila|Côte d'Ivoire|St. John's|the 1990's
the '80s|the 2000s|y'all|ma'am|let's|who'd|'tis|and/or|before/after|N/A|n/a|w/o trees|w/ roads
24/7|1/3|2 1/2 acres|3/4ths|12/05/2021|2021/05/12|pre-/post-event|land-use/land-cover|road / path
grass/shrub/tree/crop|T1/T2|R&D|AT&T|roads & paths|B&B|Q&A|r&d|&amp;|e.g.|E.g.,|i.e.,|etc.|etc.)
vs.|approx.|U.S.A.|U.K.|a.k.a.|Ph.D.|No. 3|no. of roads|Mt. Fuji|Main St.|Hwy. 5|Jan. 2020
Sept. 5|Calif.|Fla.|Tex.|Mon.|Gen. Lee|Jr.|Univ.|Rte. 9|et al.|p.m.|5 p.m|max.|min.|avg.|ca. 1990
3-5 houses|3\u20135 houses|3 - 5|2019\u20132021|2019-05-12|10 to 20|one-third|twenty-five|5-to-10
A-B|1.5-2.0 km|1st|2nd|3rd-largest|21st-century|4th.|#2|No.1|2x|3X|3D|2-D|H2O|CO2|CO₂|Sentinel-2
Landsat-8's|COVID-19|I-95|café|São Paulo|Zürich|naïve|façade|İzmir|Kahramanmaraş|ÉCOLE|El Niño
Île-de-France|résumé's|10 µm|Straße|north-east|North\u2011West|NE-SW|L-shaped|built-up|re-built
non-urban|pre- and post-|up-to-date|cul-de-sac|co\u00adop|roads\u2014mostly new|roads \u2014 new
roads--new|roads - new|wait...|wait\u2026|so.. then|what?!|yes!|Note:|a;b|a,b|x:y|**Roads**|*new*
_old_|### Summary|- item|• item|1. First|2) Second|A → B|A -> B|A => B|a=b|50/50|@site|#flood
top_left|image_1.png|v2.0|3.|.75|1,000,000|1 000|10:30am|1:500|16:9|5'|6'2"|12"|½ of|1½|⅓ of
a\u00a0b|a\u200bb|a\tb|NDVI|UAVs|the USA's|DON'T|cannot|Cannot|gotta|lemme|gimme|wanna|more/less
™|©|✓|§3|5‰|C++|A+|roads,and|trees.Then
<b>new</b>|done</s>|\U0001f3e0 built|⚠\ufe0f flood
"""
FRAMES = (
    "The area near {} was cleared, and {} appeared.",
    "{} changed; however, {} did not",
    "Yes: there is {}, but no {}.",
    "Is it {}? It looks like {}!",
    "A road beside {} runs past {}.",
    "Several buildings ({}) replace {}. They are new.",
)


def sentences():
    phrases, random = PHRASES.strip().replace("\n", "|").split("|"), Random(0)
    return [frame.format(one, random.choice(phrases)) for one in phrases for frame in FRAMES]


@pytest.mark.real_data
@pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap's tokeniser needs Java")
def test_varied_sentences_split_as_in_java():
    texts = sentences()
    # Java reads all texts as one, so a last word could otherwise depend on the next text.
    theirs = PTBTokenizer().tokenize({t: [{"caption": t}, {"caption": "The end"}] for t in texts})
    assert [text for text in texts if tokenize(text) != theirs[text][0].split()] == []
