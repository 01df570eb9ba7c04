"""The English words that tell a visual claim from an opinion."""

from functools import cache
from importlib.resources import files


@cache
def abstract_nouns() -> frozenset[str]:
    """Those whose commonest senses in WordNet are not physical."""
    lines = files(__package__).joinpath("abstract_nouns.txt").read_text("utf-8").splitlines()
    return _words(" ".join(line for line in lines if not line.startswith("#")))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _with_forms(verbs: str) -> frozenset[str]:
    return frozenset(
        form
        for verb in verbs.split()
        for stem in [verb.removesuffix("e")]
        for form in (verb, f"{verb}s", f"{verb}es", f"{verb[:-1]}ies", f"{stem}ing", f"{stem}ed")
    )


EFFECT_VERBS = _with_forms(
    """add advertise appeal associate celebrate communicate contradict contribute convey convince
    create deliver demonstrate detract distract emphasise emphasize encourage enhance evoke express
    feel give help highlight hint illustrate imply indicate inspire invite lend make mean motivate
    persuade promise promote reinforce relate remind represent resemble seem signal signify spark
    stir suggest support symbolise symbolize tell tempt undermine urge"""
)
"""What follows one of these in its clause is an effect or a meaning, and is not in the picture."""

SUPPOSITIONS = _words(
    """about could if imagine instead like may maybe might perhaps possibly should than unless
    whether would"""
)
"""Nor is what follows one of these."""

NEGATIONS = _with_forms("lack") | _words("absence n't neither never no nor not nothing without")

UNSEEN_NOUNS = _words(
    """ad advert advertisement advice aim air angle answer anyone anything appeal approach area
    argument aspect atmosphere attitude audience backdrop background balance beauty belief benefit
    bit blues bottom brand call calm campaign care case cause center centre change charm choice
    claim close-up closeup color colour comfort concept concern content context contrast corner
    cost cue culture danger day depth design desire detail display distance ease edge effect effort
    element end energy environment evening event everyone everything example eye-catcher fact fear
    feature feel feeling focus foreground form frame freedom front fun future gaze goal greens
    growth habit habitat health hint history hobby home hope horizon hue idea image impact interest
    issue item journey joy kind layout left level life lifestyle lighting link look lot love luxury
    manner match meaning message middle moment mood morning nature need none nothing number object
    one opposite order overcast palette part past peace perspective phenomenon photo photograph
    picture place pleasure point poster power pride problem purpose reader reason reds reminder
    result right risk role same scale scene sense setting shape shot side sight size snapshot
    someone something sort space speed spirit sport state story strength stress style subject
    success support surface surroundings symbol texture theme thing thought time tone top topic
    touch travel trip trust type use value vibe view viewer visual warmth way wealth whole work
    world yellows"""
)
"""Abstractions that also have a physical sense, and parts of any picture."""

ABSTRACT_ENDINGS = (
    *("tion", "sion", "ness", "ity", "ment", "ance", "ence", "ism", "ship", "hood", "ency"),
    *("ancy", "logy", "ety", "phy"),
)
SEEN_NOUNS = _words(
    """airship ambulance apartment banknote basement battleship bruise caption carnation cartoon
    cash cement certificate city coin concert cushion diploma document dollar embankment entrance
    equipment explosion fence fire flame footprint garment gift graph handshake harness headline
    hood hug illustration instrument intersection leaves lettering logo lotion mansion medal money
    monument note ornament passport pavement present receipt scar shadow ship sign signature slogan
    smile spaceship splash station television text ticket trophy vegetation wave word wound
    writing"""
)
"""Visible, whatever their endings or WordNet suggest."""

AMOUNTS = _words("array bunch cluster couple group line number pair pile row set variety")
"""In "a pile of oranges", the claim is about oranges."""

VAGUE_THINGS = _words("item items object objects surface")
"""Too vague to look for alone, though "two objects are on the left" can be checked."""

KINDS = _words("color colour kind shade shape sort type")
"""Nor is "a kind of phone" or "a pale shade" an abstraction."""

OPINION_ADJECTIVES = _words(
    """adorable appealing attractive beautiful boring charming cheerful classic clear cosy cozy
    cute delicious distinct dramatic dull elegant friendly gentle gorgeous great iconic impressive
    inviting little lone lovely main majestic mere nice only ordinary other own peaceful perfect
    plain pleasant powerful pretty prominent rich same serene simple single sleek striking stunning
    ugly very vibrant vivid welcoming"""
)

POINTING_ADJECTIVES = _words("clear little main only other own same single")
"""Those of them that a whole statement keeps, since they say which thing it means."""

STATE_ADJECTIVES = _words(
    """asleep bald bare barefoot blond blonde broken dead electric empty female full male open
    round snowy striped wet wooden"""
)
"""Kept in a claim, as colours are. Others, such as "soft" or "large", are matters of degree."""

COLOURS = _words("black blue brown gray green grey orange pink purple red white yellow")

ARGUING_WORDS = (
    EFFECT_VERBS
    | NEGATIONS
    | OPINION_ADJECTIVES
    | _with_forms("attract draw fit persuade suit want win work")
    | _words(
        """although appetising appetizing attention audience beautifully because best better but
        clearly comfort compelling confident convincing effective effectively emotion emotional
        engaging excellent exciting fresh fun good happy healthy however idea ideal impact
        irresistible joy joyful looks made memorable message mood persuasive positive seems sense
        should so strong strongly successful therefore us viewer viewers well would you"""
    )
)
"""For the entailment judge, English that has none of these makes no case for an image."""

ARGUMENT_CUES = (
    (EFFECT_VERBS - _with_forms("add create enhance feel give highlight lend make resemble seem"))
    | NEGATIONS
    | _with_forms("attract captivate fail fit suit want win")
    | _words(
        """ad ads advert advertisement although attention audience because but cannot compelling
        convincing effective effectively however i ineffective irrelevant irresistible me message
        my persuasive relevant should so therefore thus too unrelated us viewer viewers we would
        you"""
    )
)
"""Words that take a side, or speak of an effect on someone. Praise of what is shown is not among
them: a model that only describes still calls a room warm and inviting."""
