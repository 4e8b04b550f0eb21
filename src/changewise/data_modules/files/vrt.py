"""A VRT's XML, reduced to what cannot run code or reach a server, and the files that it joins."""

import re
from pathlib import Path
from xml.etree import ElementTree

from changewise.errors import ChangewiseError

_LINKS = {"sourcefilename", "sourcedataset"}
#: What gdalbuildvrt, gdal_translate and gdalwarp write. Other elements can name files of their own.
_KNOWN = _LINKS | set(
    """
    vrtdataset srs geotransform gcplist gcp metadata mdi blockxsize blockysize overviewlist overview
    vrtrasterband maskband colorinterp colortable entry nodatavalue hidenodatavalue description
    unittype offset scale categorynames category pixelfunctiontype pixelfunctionarguments
    sourcetransfertype skipnoncontributingsources
    simplesource complexsource averagedsource nodatafrommasksource kernelfilteredsource sourceband
    sourceproperties openoptions ooi srcrect dstrect nodata usemaskband scaleoffset scaleratio lut
    exponent srcmin srcmax dstmin dstmax colortablecomponent maskvaluethreshold remappedvalue
    kernel size coefs
    gdalwarpoptions warpmemorylimit resamplealg workingdatatype option bandlist bandmapping
    srcnodatareal srcnodataimag dstnodatareal dstnodataimag srcalphaband dstalphaband cutline
    transformer approxtransformer maxerror basetransformer genimgprojtransformer srcgeotransform
    srcinvgeotransform dstgeotransform dstinvgeotransform reprojecttransformer
    reprojectiontransformer sourcesrs targetsrs options srcgcptransformer gcptransformer order
    reversed refine srctpstransformer tpstransformer
    """.split()  # noqa: SIM905
)
_UNUSED = {"histograms", "gdalrasterattributetable", "srcovrlevel"}
_DOMAINS = {"", "imagery", "image_structure", "rpc"}
#: A virtual file system, a network share, a scheme or driver's prefix, XML in place, or a query.
_ELSEWHERE = re.compile(r"^[/\\](?:vsi|[/\\])|^[\w+.-]{2,}:|[<?]", re.IGNORECASE)
#: A warp fetches a CRS that is a URL, or opens it as a file. Only WKT has reason to hold a slash.
_WARP_CRS, _CRS_LINK = ("sourcesrs", "targetsrs"), re.compile(r"(?!\s*\w+\[).*[/\\]", re.DOTALL)
_MAX_BYTES = 64 * 2**20


def read_vrt(path: Path) -> tuple[ElementTree.Element, dict[ElementTree.Element, Path]]:
    """The XML, and the file that each of its links names. All are on this machine."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise _refusal(path, f"is over {_MAX_BYTES // 2**20} MB")
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise _refusal(path, f"is damaged ({error})") from error
    links, folder = {}, path.resolve().parent
    for element in root.iter():
        element[:] = [child for child in element if not _is_unused(child)]
        # GDAL ignores case, and takes an attribute for an element of that name.
        tag, keys = element.tag.lower(), {key.lower(): x for key, x in element.items()}
        if any(re.match("pixelfunction(code|language)", name) for name in (tag, *keys)):
            raise _refusal(path, "holds code, which is never run")
        if tag not in _KNOWN or _LINKS & keys.keys() or keys.get("subclass") == "VRTRawRasterBand":
            raise _refusal(path, f"has a kind of <{element.tag}> that is not read")
        for key, text in [(tag, element.text or ""), *element.items()]:
            if key.lower() in _WARP_CRS and _CRS_LINK.match(text):
                raise _refusal(path, f"points at {text[:200]} for a CRS, which is not followed")
        if tag in _LINKS:
            name = (element.text or "").strip()
            if _ELSEWHERE.search(name):
                raise _refusal(path, f"points at {name[:200]}, and only local files are followed")
            is_relative = keys.get("relativetovrt", "0") != "0"
            links[element] = folder / name if is_relative else Path(name).absolute()
    if absent := [file for file in dict.fromkeys(links.values()) if not file.is_file()]:
        raise ChangewiseError(f"The VRT {path} needs {absent[0]}, which is missing. Restore it.")
    return root, links


def joined_files(path: Path) -> list[Path]:
    """Every file under a VRT, through any others, each once."""
    found = {path: None}
    for file in (waiting := [path]):
        with file.open("rb") as opened:
            links = read_vrt(file)[1].values() if is_vrt(opened.read(1024)) else ()
        new = dict.fromkeys(x for link in links if (x := link.resolve()) not in found)
        found |= new
        waiting += new
    return waiting[1:]


def is_vrt(start: bytes) -> bool:
    """By a file's first 1,024 bytes, as GDAL tells."""
    return b"<VRTDataset" in start.partition(b"\0")[0]


def _is_unused(element: ElementTree.Element) -> bool:
    domains = {value.lower() for key, value in element.items() if key.lower() == "domain"}
    return element.tag.lower() in _UNUSED or not domains <= _DOMAINS


def _refusal(path: Path, cause: str) -> ChangewiseError:
    return ChangewiseError(
        f"The VRT {path} {cause}. If you trust it, save its pixels first, as "
        "gdal_translate IMAGE.vrt IMAGE.tif does."
    )
