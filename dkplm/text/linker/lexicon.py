"""Word lists, all model-written. Of other languages the linker knows word frequencies, names and anchors alone."""

from functools import cache

import numpy as np

from dkplm.text.linker.phrases import distinct, look_up, phrase_keys
from dkplm.text.linker.words import Words

FUNCTION_WORDS = """
a about above across after again against all almost along already also although always am among an and another any
anybody anyone anything are around as at be because been before behind being below beside besides between beyond both
but by can cannot could d despite did do does doing done down during each either else even ever every everybody everyone
everything few for from further had has have having he her here hers herself him himself his how however i if in inside
instead into is it its itself just least less ll m many may me meanwhile might mine more most much must my myself near
neither never no nobody none nor not nothing now of off often oh ok on once one only onto or other others our ours
ourselves out outside over own per perhaps please quite rather re s same several shall she should since so some somebody
someone something sometimes soon still such t than that the their theirs them themselves then there therefore these they
this those though through throughout thus till to today together tomorrow too toward towards under unless until up upon
us ve versus very via vs was we well were what whatever when where whether which while who whom whose why will with
within without would yes yesterday yet you your yours yourself two three four five six seven eight nine ten eleven
twelve twenty hundred thousand million billion first second third mr mrs ms dr jr sr etc lrb rrb lsb rsb
"""

CALENDAR_WORDS = """
january february march april may june july august september october november december jan feb mar apr jun jul aug sep
sept oct nov dec monday tuesday wednesday thursday friday saturday sunday century centuries bc bce ad ce
"""

COMMON_WORDS = """
able accept account act action active add address age ago agree air album alive allow alone amount animal answer appear
apple apply area army arrive art article ask attack author available award away baby back bad ball band bank bar base
battle bear beat beautiful become bed begin believe best better big bill bird birth bit black blue board boat body book
born box boy break bridge bright bring brother brown build building business buy call came camp capital captain car card
care career carry case cast cat catch cause center central centre certain chair chance change character charge check
chief child children choice choose church city class clean clear close club coach coast cold college color colour come
common community company complete control cook cool corner cost council count country county couple course court cover
crash create cross culture current cut dance dark date daughter day dead deal death decide deep degree department design
development die different direct director district division dog door double doubt draw dream dress drink drive drop dry
early earth east eastern easy eat economy edge education effect election empire end energy enjoy enough enter episode
event evening example experience face fact fair fall family famous far farm fast father fear feel field fight figure
fill film final find fine finish fire fish fit flight floor fly follow following food force forest form former forward
found free fresh friend friends front full fun future game garden general get gift girl give glass go going gold gone
good got government grand great green ground group grow half hall happy hard head hear heat heavy help high hill history
hit hold home honey hope horse hot hotel hour house human husband ice idea image important include industry interest
international island issue job join keep key kid kill kind king know known lady lake land language large last late later
law lead leader league learn leave left let letter level life light like line link list listen little live living local
long look lord lose lost lot love low machine made magic main major make man manager map mark market master match matter
mean media meet member memory men message middle military mind minute miss model modern moment money month moon morning
mother mountain move movie music name nation national natural nature need network new news next nice night north
northern note novel number offer office official old open order original page paper parent park part party pass past pay
peace people period person phone pick picture piece place plan plant play player point police policy political poor
popular population position post power present president press pretty price prince private problem process produce
product production program project property public pull push put queen question quick race radio rain range rate reach
read reading ready real reason receive record red region release remember report research rest result return review rich
ride right ring rise river road rock role room round royal rule run safe said save saw say scene school science score
sea search season seat section see sell send sense series serve service set shape share ship shop short shot show side
sign signs simple singer single sister sit site size sky small snow social society son song sound source south southern
space speak special speed sport spring square staff stage stand standard star start state station stay step stone stop
store storm story street strong student study style subject success summer sun support sure system table take taken talk
target teacher team television tell term test text thank thanks theory thing think time times title top total touch tour
tower town track trade train travel tree trip true trust truth try turn twins type union unit united university use used
valley value version video view village visit voice wait walk wall want war watch water way week welcome west western
white whole wide wife wild win wind window winter wish woman women wonder wood word work world write writer wrong year
years young
"""

APOSTROPHE = "'"
ARTICLE = "the"
PARTICLES = "of de von van"
SPEECH_WORDS = """
language languages speaking speaker speakers dialect dialects word words term phrase name title spelling pronunciation
grammar alphabet translation translations subtitles lyrics
"""
LISTS = (FUNCTION_WORDS, CALENDAR_WORDS, COMMON_WORDS, APOSTROPHE, ARTICLE, PARTICLES, SPEECH_WORDS)

NATIONALITIES = """
Afghan:Afghanistan,Albanian:Albania,Algerian:Algeria,American:United States,Angolan:Angola,Argentine:Argentina
Argentinian:Argentina,Armenian:Armenia,Australian:Australia,Austrian:Austria,Azerbaijani:Azerbaijan
Bangladeshi:Bangladesh,Belarusian:Belarus,Belgian:Belgium,Bolivian:Bolivia,Bosnian:Bosnia and Herzegovina
Brazilian:Brazil,British:United Kingdom,Bulgarian:Bulgaria,Burmese:Myanmar,Cambodian:Cambodia,Cameroonian:Cameroon
Canadian:Canada,Chilean:Chile,Chinese:China,Colombian:Colombia,Costa Rican:Costa Rica,Croatian:Croatia,Cuban:Cuba
Cypriot:Cyprus,Czech:Czech Republic,Czechoslovak:Czechoslovakia,Danish:Denmark,Dutch:Netherlands,Ecuadorian:Ecuador
Egyptian:Egypt,English:England,Estonian:Estonia,Ethiopian:Ethiopia,Fijian:Fiji,Filipino:Philippines,Finnish:Finland
French:France,German:Germany,Ghanaian:Ghana,Greek:Greece,Guatemalan:Guatemala,Haitian:Haiti,Honduran:Honduras
Hungarian:Hungary,Icelandic:Iceland,Indian:India,Indonesian:Indonesia,Iranian:Iran,Iraqi:Iraq,Irish:Ireland
Israeli:Israel,Italian:Italy,Jamaican:Jamaica,Japanese:Japan,Jordanian:Jordan,Kazakh:Kazakhstan,Kenyan:Kenya
Kuwaiti:Kuwait,Latvian:Latvia,Lebanese:Lebanon,Libyan:Libya,Lithuanian:Lithuania,Malaysian:Malaysia,Maltese:Malta
Mexican:Mexico,Moldovan:Moldova,Mongolian:Mongolia,Montenegrin:Montenegro,Moroccan:Morocco,Namibian:Namibia
Nepalese:Nepal,Nicaraguan:Nicaragua,Nigerian:Nigeria,North Korean:North Korea,Norwegian:Norway,Ottoman:Ottoman Empire
Pakistani:Pakistan,Panamanian:Panama,Paraguayan:Paraguay,Peruvian:Peru,Philippine:Philippines,Polish:Poland
Portuguese:Portugal,Prussian:Prussia,Puerto Rican:Puerto Rico,Qatari:Qatar,Romanian:Romania,Russian:Russia
Rwandan:Rwanda,Saudi:Saudi Arabia,Scottish:Scotland,Senegalese:Senegal,Serbian:Serbia,Singaporean:Singapore
Slovak:Slovakia,Slovenian:Slovenia,Somali:Somalia,South African:South Africa,South Korean:South Korea
Soviet:Soviet Union,Spanish:Spain,Sri Lankan:Sri Lanka,Sudanese:Sudan,Swedish:Sweden,Swiss:Switzerland,Syrian:Syria
Taiwanese:Taiwan,Tanzanian:Tanzania,Thai:Thailand,Tunisian:Tunisia,Turkish:Turkey,Ugandan:Uganda,Ukrainian:Ukraine
Uruguayan:Uruguay,Uzbek:Uzbekistan,Venezuelan:Venezuela,Vietnamese:Vietnam,Welsh:Wales,Yemeni:Yemen
Yugoslav:Yugoslavia,Zambian:Zambia,Zimbabwean:Zimbabwe,African:Africa,Asian:Asia,European:Europe
"""
"""Graphs give "French" as a name of the language alone, but a French composer is from France."""

EVERYDAY_THINGS = """
en water,city,music,war,family,book,school,law,money,river,language,dog,king,religion,sport,history
de Wasser,Stadt,Musik,Krieg,Familie,Buch,Schule,Recht,Geld,Fluss,Sprache,Hund,König,Religion,Sport,Geschichte
fr eau,ville,musique,guerre,famille,livre,école,droit,argent,rivière,langue,chien,roi,religion,sport,histoire
es agua,ciudad,música,guerra,familia,libro,escuela,derecho,dinero,río,idioma,perro,rey,religión,deporte,historia
pt água,cidade,música,guerra,família,livro,escola,direito,dinheiro,rio,língua,cão,rei,religião,esporte,história
it acqua,città,musica,guerra,famiglia,libro,scuola,diritto,denaro,fiume,lingua,cane,re,religione,sport,storia
nl water,stad,muziek,oorlog,familie,boek,school,recht,geld,rivier,taal,hond,koning,religie,sport,geschiedenis
pl woda,miasto,muzyka,wojna,rodzina,książka,szkoła,prawo,pieniądz,rzeka,język,pies,król,religia,sport,historia
tr su,şehir,müzik,savaş,aile,kitap,okul,hukuk,para,nehir,dil,köpek,kral,din,spor,tarih
ru вода,город,музыка,война,семья,книга,школа,право,деньги,река,язык,собака,король,религия,спорт,история
ar ماء,مدينة,موسيقى,حرب,أسرة,كتاب,مدرسة,قانون,مال,نهر,لغة,كلب,ملك,دين,رياضة,تاريخ
hi जल,शहर,संगीत,युद्ध,परिवार,पुस्तक,विद्यालय,विधि,मुद्रा,नदी,भाषा,कुत्ता,राजा,धर्म,खेल,इतिहास
zh 水,城市,音乐,战争,家庭,书,学校,法律,货币,河流,语言,狗,国王,宗教,体育,历史
ja 水,都市,音楽,戦争,家族,本,学校,法,貨幣,川,言語,イヌ,王,宗教,スポーツ,歴史
ko 물,도시,음악,전쟁,가족,책,학교,법,돈,강,언어,개,왕,종교,스포츠,역사
"""
"""Unrelated things, one language a line. Only a graph about everything has names for most of a line."""


@cache
def _listed() -> tuple[np.ndarray, np.ndarray]:
    words = Words(LISTS)
    hashes = distinct(words.hash)
    bits = np.zeros(len(hashes) + 1, np.uint8)
    np.bitwise_or.at(bits, hashes.searchsorted(words.hash), (1 << words.text).astype(np.uint8))
    return hashes, bits


def lists_of(hashes: np.ndarray) -> np.ndarray:
    """For each word, a bit for each of `LISTS` that holds it."""
    listed, bits = _listed()
    return bits[look_up(listed, hashes)]


def nationalities() -> tuple[list[str], list[str]]:
    """The adjectives, and the place of each."""
    pairs = [pair.split(":") for line in NATIONALITIES.strip().splitlines() for pair in line.split(",")]
    return [adjective for adjective, _ in pairs], [place for _, place in pairs]


def breadth(keys: np.ndarray) -> tuple[float, str]:
    """How far a graph with these names is about everything (1) and not about one field (0), and in which language."""
    shares = {
        language: np.mean(look_up(keys, phrase_keys(Words(things.split(",")))[0]) >= 0)
        for language, things in map(str.split, EVERYDAY_THINGS.strip().splitlines())
    }
    language = max(shares, key=shares.__getitem__)
    return float(np.interp(shares[language], [0.25, 0.75], [0, 1])), language
