"""Charts and signs, drawn here so that the demo needs no data of its own."""

from PIL import Image, ImageDraw, ImageFont

_SIDE = 512
_CENTRE = _SIDE // 2
_SKY = "#9cc7ea"


def bar_chart() -> Image.Image:
    image, draw = _canvas("white")
    _write(draw, (_CENTRE, 40), "Fruit sold", 36)
    for place, (fruit, sold) in enumerate({"Apples": 4, "Pears": 2, "Plums": 9, "Figs": 5}.items()):
        left = 50 + place * 112
        draw.rectangle((left, 440 - sold * 38, left + 80, 440), fill="#3b6ea5")
        _write(draw, (left + 40, 470), fruit, 28)
    draw.line(((30, 80), (30, 440), (490, 440)), fill="black", width=3)
    return image


def line_chart() -> Image.Image:
    image, draw = _canvas("white")
    _write(draw, (_CENTRE, 40), "Visitors", 36)
    points = [(70 + 95 * year, 440 - 36 * count) for year, count in enumerate((9, 7, 6, 3, 1))]
    draw.line(points, fill="#b5342b", width=7)
    for year, (across, _) in enumerate(points, start=2020):
        _write(draw, (across, 470), str(year), 26)
    draw.line(((30, 80), (30, 440), (490, 440)), fill="black", width=3)
    return image


def pie_chart() -> Image.Image:
    image, draw = _canvas("white")
    start = 0
    for colour, degrees in {"green": 205, "red": 65, "blue": 50, "gold": 40}.items():
        draw.pieslice((56, 56, 456, 456), start, start + degrees, fill=colour, outline="white")
        start += degrees
    return image


def speed_sign() -> Image.Image:
    image, draw = _canvas(_SKY)
    draw.rectangle((246, 330, 266, _SIDE), fill="grey")
    draw.circle((_CENTRE, 200), 150, fill="white", outline="#c8102e", width=32)
    _write(draw, (_CENTRE, 200), "60", 140)
    return image


def exit_sign() -> Image.Image:
    image, draw = _canvas("#d9d4c7")
    draw.rounded_rectangle((36, 166, 476, 346), 16, fill="#00843d")
    _write(draw, (340, _CENTRE), "EXIT", 90, "white")
    arrow = ((66, 256), (136, 196), (136, 236), (206, 236), (206, 276), (136, 276), (136, 316))
    draw.polygon(arrow, fill="white")
    return image


def _canvas(colour: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (_SIDE, _SIDE), colour)
    return image, ImageDraw.Draw(image)


def _write(
    draw: ImageDraw.ImageDraw, centre: tuple[int, int], text: str, size: int, colour: str = "black"
) -> None:
    draw.text(centre, text, fill=colour, font=ImageFont.load_default(size), anchor="mm")
