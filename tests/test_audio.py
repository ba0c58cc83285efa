"""WAV and FLAC: in folders, and inside records."""

import pickle
import re
import struct
import sys
import warnings
import wave
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
import soundfile
from shardfeed._convert.options import Options, Request
from shardfeed._convert.sources.records.sounds import SoundTable
from sources import PICTURE, X, convert, encoded, parquet, tar, write
from support import cli, database, hdf5, same

pytestmark = pytest.mark.usefixtures("here")


def sound(frames=100, rate=16000, kind="WAV", subtype="PCM_16", channels=1, **options):
    values = np.random.default_rng(frames).uniform(-1, 1, (frames, channels))
    if subtype == "PCM_16":  # or WAV and FLAC round them differently
        values = (values * 32767).astype("i2")
    soundfile.write(file := BytesIO(), values, rate, subtype, format=kind, **options)
    return file.getvalue()


def heard(data, dtype="float32"):
    with soundfile.SoundFile(BytesIO(data)) as file:
        return file.read(file.frames, dtype)


def holds(dataset, files, name="audio", dtype="float32"):
    for sample, data in zip(dataset, files, strict=True):
        same(sample[name], heard(data, dtype))


def clips(folder, count=3, **options):
    write(files := {f"{folder}/{number}.wav": sound(50 + number, **options) for number in range(count)})
    return list(files.values())


def made(path, metadata, names=("audio",), **options):
    fields = dict.fromkeys(names, sf.Field("float32", (None,)))
    with sf.Writer(path, fields=fields, metadata=metadata, **options) as writer:
        writer.add(dict.fromkeys(names, np.zeros(5, "f4")))
    return sf.Dataset(path)


def refused(message, *sources, **options):
    with pytest.raises(sf.Error, match=message):
        convert(*sources, **options)


def test_folders_by_class():
    files = {"d/no/2.WAV": sound(7), "d/no/10.flac": sound(9, kind="FLAC"), "d/yes/deep/bare": sound(0)}
    write(files | {"d/README.md": b"words", "d/no/2.txt": b"no", "d/no/10.lab": b""})
    dataset = convert("d")
    holds(dataset, files.values())
    assert dataset.fields == {"audio": sf.Field("float32", (None,)), "label": sf.Field("int64")}
    assert [sample["label"] for sample in dataset] == [0, 0, 1] and dataset.source_of([0, 1, 2]) == list(files)
    assert dataset.metadata["classes"] == ["no", "yes"]
    assert dataset.metadata["sample_rate"] == 16000 and type(dataset.metadata["sample_rate"]) is int
    clips("val/yes", 1)
    assert sf.convert("val", "val.sf", classes_from=dataset)[0]["label"] == 1
    with pytest.raises(sf.Error, match="--classes-from"):
        sf.convert("val", "out.sf", append=True)
    write({"d/loose.wav": sound()})
    refused("loose.wav is in no class's folder, while other sound files", "d")


def test_flat_folders_globs_and_shuffles():
    files = clips("d", 12, channels=2)
    for source in ("d", "d/*.wav"):
        holds(dataset := convert(source), files)
        assert dataset.fields == {"audio": sf.Field("float32", (None, 2))}
    assert convert("d/0.wav").fields == {"audio": sf.Field("float32", (None, 2))}
    dataset = convert("d", shuffle=1)
    holds(dataset, [Path(path).read_bytes() for path in dataset.source_of(range(12))])
    write({"d/notes.txt": b"words"})
    refused("0.wav is a sound file, and d/notes.txt is not", "d/*")


def test_splits_are_not_taken_for_classes():
    clips("d/train"), clips("d/test")
    refused("holds the splits", "d")


@pytest.mark.parametrize(
    "form",
    [
        *(f"WAV {each}" for each in ("PCM_U8", "PCM_24", "FLOAT", "ULAW", "ALAW", "IMA_ADPCM", "GSM610")),
        *("WAVEX PCM_24", "RF64 PCM_16", "FLAC PCM_S8", "FLAC PCM_24", "NIST PCM_16"),
    ],
)
def test_kinds_of_file_whole_and_cut(form):
    kind, subtype = form.split()
    write({"d/a.wav": (data := sound(5000, kind=kind, subtype=subtype))})
    holds(convert("d"), [data])
    if subtype in ("PCM_24", "FLOAT"):
        refused('a.wav: "audio" has .* which int16 cannot hold', "d", cast={"audio": "int16"}, skip_bad=True)
    else:
        same(convert("d", cast={"audio": "int16"})[0]["audio"] / np.float32(32768), heard(data))
    for size in (0, 10, 30, 42, len(data) // 2, len(data) - 2):
        write({"d/a.wav": data[:size]})
        refused("a.wav: the sound file cannot be read: .* --skip-bad", "d")


def test_integers_are_those_of_the_file():
    values = np.array([[-32768, 32767], [1, -1], [0, 5]], "<i2")
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(values.tobytes())
    same(convert("a.wav", cast={"audio": "int16"})[0]["audio"], values)
    same(convert("a.wav", cast={"audio": "int32"})[0]["audio"], values.astype("i4") << 16)
    same(convert("a.wav", cast={"audio": "float16"})[0]["audio"], (values / 32768).astype("f2"))
    for dtype in ("int8", "uint16", "int64", "bool"):
        refused("sound is read as int16, int32 or floats", "a.wav", cast={"audio": dtype})
    sf.convert("a.wav", "whole.sf", cast={"audio": "int16"})
    refused('whole.sf: "audio" is int16', [sf.Dataset("whole.sf"), "a.wav"], cast={"audio": "float32"})


@pytest.mark.parametrize("subtype", ["PCM_32", "DOUBLE"])
def test_rounding_must_be_asked_for(subtype):
    files = clips("d", subtype=subtype)
    refused('0.wav: "audio" has more digits than float32 .* audio=float64 .* audio=float32', "d", skip_bad=True)
    for dtype in ("float64", "float32"):
        holds(convert("d", cast={"audio": dtype}), files, dtype=dtype)
    soundfile.write("exact.wav", heard(sound()).astype("f8"), 8000, subtype)
    holds(convert("exact.wav"), [sound()])


def test_headers_that_do_not_state_the_length():
    wav, rf64, flac = (sound(5000, kind=kind) for kind in ("WAV", "RF64", "FLAC"))
    files = [wav[:4] + size + wav[8:40] + size + wav[44:] for size in (bytes(4), b"\xff" * 4, b"\0\xf0\xff\x7f")]
    files += [rf64[:20] + bytes(24) + rf64[44:], flac[:22] + bytes(4) + flac[26:]]
    files += [b"ID3\3\0\0\0\0\1\2" + bytes(130) + each for each in (wav, flac)]
    files += [sound(5000, endian="BIG"), wav[:36] + b"odd \1\0\0\0x\0" + wav[36:]]
    write({f"d/{number}.wav": data for number, data in enumerate(files)})
    holds(convert("d"), [wav] * len(files))
    write({"silent.wav": sound(0) + b"LIST" + struct.pack("<I", 4) + b"INFO"})
    holds(convert("silent.wav"), [sound(0)])


def test_bad_files_are_named_or_skipped():
    files = clips("d", 40)
    flac = sound(9000, kind="FLAC")
    last_frame = list(re.finditer(b"\xff\xf8", flac))[-1].start()
    bad = {"d/0.wav": b"", "d/1.wav": files[1][:-9], "d/3.flac": flac[:last_frame], "d/4.mp3": b"ID3"}
    write(bad | {"d/6.flac": flac[:5000] + bytes(20) + flac[5020:], "d/8.flac": flac[:21] + b"\xff" * 5 + flac[26:]})
    refused("4.mp3: of sound files, only WAV and FLAC are read", "d")
    dataset = convert("d", skip_bad=True)
    holds(dataset, files[2:])
    assert dataset.metadata["skipped"]["count"] == 6
    refused("no sound file in d can be read. d/0.wav: .* it is empty", "d/[01].wav", skip_bad=True)


@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize(
    "odd, message",
    [
        ({"rate": 8000}, "sampled at 8000 Hz, but .*0.* at 16000 Hz. Resample"),
        ({"channels": 2}, "2 channels, but .*0.* 1"),
    ],
)
def test_every_file_is_like_the_first(odd, message, skip_bad):
    """Row 97 is not among those that the plan looks at."""
    files = {f"{number}.wav": sound(20, **(odd if number == 97 else {})) for number in range(100)}
    write({f"d/{name}": data for name, data in files.items()})
    refused(f"97.wav: .*{message}", "d", skip_bad=skip_bad)
    refused(f'sample "97": .*{message}', tar("a.tar", files), ragged=["audio"], skip_bad=skip_bad)
    clips("one"), clips("two", **odd)
    refused(f"two/0.wav: .*{message}", ["one", "two"], skip_bad=skip_bad)


def test_other_channels_do_not_make_a_ragged_axis():
    clips("two", channels=2), clips("three", channels=3)
    refused('three/0.wav: "audio" has 3 channels, but two/0.wav has 2', ["two", "three"])


def test_joined_sides_have_their_own_rates():
    noisy, clean = clips("a", rate=8000), clips("b")
    dataset = sf.convert({"noisy": "a", "clean": "b"}, "both.sf")
    holds(dataset, noisy, "noisy"), holds(dataset, clean, "clean")
    assert dataset.metadata == {"sample_rate_by_field": {"noisy": 8000, "clean": 16000}}
    assert convert("both.sf", fields={"x": "noisy"}).metadata == {
        "sample_rate": 8000,
        "sample_rate_by_field": {"x": 8000},
    }
    with pytest.raises(sf.Error, match=r'"noisy" is sampled at 8000 Hz in both.sf, but at 16000 Hz'):
        sf.convert({"noisy": "b", "clean": "a"}, "both.sf", append=True)
    sides = {"audio": sf.convert("a", "a.sf"), "x": sf.convert("b", "b.sf", fields={"x": "audio"})}
    assert "sample_rate" not in convert(sides).metadata


def test_datasets_of_other_rates_are_not_put_together():
    clips("slow", rate=8000), clips("fast"), clips("more")
    slow, fast, own = (
        sf.convert("slow", "slow.sf"),
        sf.convert("fast", "fast.sf"),
        made("own.sf", {"sample_rate": 8000}),
    )
    for attempt in (
        lambda: sf.concat([slow, fast]),
        lambda: sf.concat([own, fast]),
        lambda: sf.concat([convert("own.sf"), fast]),
        lambda: convert(["slow.sf", "fast.sf"]),
        lambda: convert(["own.sf", "fast"]),
        lambda: sf.convert("fast", "slow.sf", append=True),
        lambda: sf.convert("fast", "own.sf", append=True),
        lambda: made("slow.sf", {"sample_rate": 16000}, append=True),
    ):
        with pytest.raises(sf.Error, match=r'"audio" is sampled at 8000 Hz in .*, but at 16000 Hz in '):
            attempt()
    assert sf.concat([own, slow]).metadata["sample_rate"] == 8000
    assert sf.convert("more", "fast.sf", append=True).metadata["sample_rate"] == 16000
    resampled = made("resampled.sf", fast.metadata | {"sample_rate": 8000})
    assert len(sf.concat([slow, resampled, convert(resampled)])) == 5


def test_a_users_own_sample_rate_stays_theirs():
    with pytest.warns(UserWarning, match="8000 Hz in part 0, but at 16000 Hz in part 1"):
        assert len(sf.concat([made("a.sf", {"sample_rate": 8000}), made("b.sf", {"sample_rate": 16000})])) == 2
    clips("d", 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for number, value in enumerate(["16k", 0.5, True, None, [1, 2], {"audio": 3}, 16000.0]):
            made(path := f"{number}.sf", {"sample_rate": value})
            assert convert(path).metadata == {"sample_rate": value}
            assert sf.convert("d", path, append=True).metadata["sample_rate"] == value
        sf.concat([made(f"two{rate}.sf", {"sample_rate": rate}, names=("x", "y")) for rate in (100, 200)])
    joined = convert({"audio": "d", "eeg": made("eeg.sf", {"sample_rate": 250}, names=("eeg",))})
    assert joined.metadata == {"sample_rate": 250, "sample_rate_by_field": {"audio": 16000}}


def test_folders_of_other_data_convert_as_without_the_sounds(capsys):
    files = clips("pictures")
    clips("arrays"), write({"pictures/cover.png": encoded(PICTURE)}), hdf5("arrays/x.h5", {"x": X})
    assert list(convert("pictures").fields) == ["image"] and list(convert("arrays").fields) == ["x"]
    assert capsys.readouterr().err.count("Pass --ragged audio to convert the sound files instead") == 2
    holds(convert("pictures", ragged=["audio"]), files), holds(convert("arrays", ragged=["audio"]), files)
    hdf5("arrays/x.h5", {"audio": X})
    assert len(convert("arrays", ragged=["audio"])) == len(X)
    clips("raw", 1)
    assert len(convert("raw", raw={"x": "uint8"})) == len(files[0])


def test_tar_members_stay_bytes_unless_asked_for(capsys):
    files = [sound(30 + number, kind="FLAC") for number in range(3)]
    tar("a.tar", {f"{n}.{end}": data for n in range(3) for end, data in (("flac", files[n]), ("txt", b"hi"))})
    dataset = convert("a.tar")
    assert [sample["flac"] for sample in dataset] == files and "sample_rate" not in dataset.metadata
    assert '"flac" holds sound files. Pass --ragged audio to decode them' in capsys.readouterr().err
    assert convert("a.tar", cast={"flac": "bytes"})[0]["flac"] == files[0]
    assert "--ragged" not in capsys.readouterr().err
    holds(dataset := convert("a.tar", ragged=["audio"]), files)
    assert list(dataset.fields) == ["audio", "txt"] and dataset.metadata["sample_rate"] == 16000
    holds(convert("a.tar", ragged=["flac"]), files, "flac")
    for key in ("flac", "audio"):
        for name in ("audio", "speech"):
            holds(convert("a.tar", fields={name: key}, ragged=[name], cast={name: "int16"}), files, name, "int16")
    holds(convert({"x": "a.tar", "y": "a.tar"}, ragged=["x/audio"]), files, "x/audio")


def test_tars_with_several_kinds_of_sound():
    wav, flac, slow = sound(5), sound(6, kind="FLAC"), sound(7, rate=8000)
    tar("mixed.tar", {"0.WAV": wav, "1.flac": flac, "2.wav": wav[:-2]})
    refused("no .flac member. Pass --ragged audio", "mixed.tar")
    refused('sample "2": .* cut short', "mixed.tar", ragged=["audio"])
    holds(convert("mixed.tar", ragged=["audio"], skip_bad=True), [wav, flac])
    tar("pairs.tar", {"0.in.wav": slow, "0.out.wav": wav})
    rates = convert("pairs.tar", ragged=["in.wav", "out.wav"]).metadata["sample_rate_by_field"]
    assert rates == {"in.wav": 8000, "out.wav": 16000}
    shards = [tar("1.tar", {"a.wav": wav}), tar("2.tar", {"b.flac": flac}), tar("3.tar", {"c.wav": slow})]
    holds(convert(shards[:2], ragged=["audio"]), [wav, flac])
    refused('3.tar, sample "c": .* 8000 Hz, but 1.tar, sample "a" at 16000 Hz', shards, ragged=["audio"])


def test_other_records(capsys):
    files = [sound(5), sound(6, kind="FLAC")]
    parquet("a.parquet", {"audio": [{"bytes": data, "path": "a"} for data in files]})
    assert convert("a.parquet")[0]["audio/bytes"] == files[0]
    assert "Pass --ragged audio/bytes to decode them" in capsys.readouterr().err
    holds(convert("a.parquet", fields={"audio": "audio/bytes"}, ragged=["audio"]), files)
    database("bare", {str(number): data for number, data in enumerate(files)})
    holds(convert({"audio": "bare"}, ragged=["audio"]), files)
    database("pickled", {str(number): pickle.dumps({"wav": data, "y": 1}) for number, data in enumerate(files)})
    holds(dataset := convert("pickled", ragged=["wav"]), files, "wav")
    assert dataset.metadata["sample_rate"] == 16000


def test_a_long_file_ends_its_chunk():
    clips("d", 40)
    soundfile.write("d/1.wav", np.zeros(5 << 20, "i2"), 16000)
    table = SoundTable([Path(f"d/{number}.wav") for number in range(40)], None, Request(Options()))
    chunks = [list(map(len, chunk["audio"])) for chunk in table.read(0, 40, ["audio"], Path())]
    assert chunks == [[50, 5 << 20], list(range(52, 90))]


def test_without_the_extra(monkeypatch):
    clips("d"), tar("a.tar", {"0.wav": sound()})
    monkeypatch.setitem(sys.modules, "soundfile", None)
    refused(r"shardfeed\[audio\]", "d", skip_bad=True)
    refused(r"shardfeed\[audio\]", "a.tar", ragged=["audio"], skip_bad=True)
    assert len(convert("a.tar")) == 1


def test_the_command():
    clips("d/yes"), tar("a.tar", {"0.wav": sound(), "0.cls": b"1"}), write({"d/no/0.wav": sound(0)})
    assert "float32 (None,)  at 16000 Hz" in cli("info", "d").stdout
    assert "convert a.tar --ragged audio -o" in cli("info", "a.tar").stdout
    convert("d")
    cli("show", "out.sf", "-o", "look.png")
