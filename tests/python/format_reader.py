"""Reads a store as docs/format.md says to, with none of ckptdb's code."""

import io
import math
import re
import struct
from collections import Counter, defaultdict, namedtuple
from pathlib import Path

import numpy as np
import xxhash
import zstandard

Tagged = namedtuple("Tagged", "tag content detail")
Step = namedtuple("Step", "earlier_hash codec extent")
Tensor = namedtuple("Tensor", "dtype shape data kind attributes")

_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e5m3fnu e8m0fnu"
DTYPES = [
    None,
    ("bool", 1),
    *((f"{sign}int{8 * size}", size) for sign in ("", "u") for size in (1, 2, 4, 8)),
    *[("float16", 2), ("bfloat16", 2), ("float32", 4), ("float64", 8)],
    *[("complex32", 4), ("bcomplex32", 4), ("complex64", 8), ("complex128", 16)],
    *((f"float8_{name}", 1) for name in _FLOAT8.split()),
    *[("float6_e2m3fn", 1), ("float6_e3m2fn", 1), ("float4_e2m1fn", 1)],
    *[("float6_e2m3fn_x4", 3), ("float6_e3m2fn_x4", 3), ("float4_e2m1fn_x2", 1)],
    *((f"{sign}int{bits}", 1) for sign in ("", "u") for bits in range(1, 8)),
    *[("bits8", 1), ("bits16", 2), ("bits1x8", 1), ("bits2x4", 1), ("bits4x2", 1)],
    *[("qint8", 1), ("quint8", 1), ("qint32", 4), ("quint4x2", 1), ("quint2x4", 1)],
]


def hash_of(data):
    return xxhash.xxh3_128_intdigest(data).to_bytes(16, "little")


def checked(data, expected):
    assert hash_of(data) == expected
    return data


class Input(io.BytesIO):
    def take(self, size):
        data = self.read(size)
        assert len(data) == size
        return data

    def number(self, code):
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def varint(self):
        byte = self.number("B")
        return byte if byte < 128 else byte - 128 + 128 * self.varint()

    def svarint(self):
        zigzag = self.varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def blob(self):
        return self.take(self.varint())

    def text(self):
        return self.blob().decode(errors="surrogatepass")

    def list(self, item):
        return [item() for _ in range(self.varint())]

    def to_end(self, item):
        return [item() for _ in iter(lambda: self.tell() < len(self.getbuffer()), False)]

    def segment(self):
        return f"{self.number('Q'):016x}-{self.number('Q'):016x}"

    def section(self, body):
        offset, size = self.number("Q"), self.number("Q")
        return Input(checked(body[offset : offset + size], self.take(16)))

    def extent(self, segments):
        return segments[self.varint()], self.varint(), self.varint()

    def page(self, segments):
        def entry():
            if (codec := self.number("B")) == 6:
                return Step(self.take(8), self.number("B"), self.extent(segments))
            return codec, self.extent(segments)

        plain_hash, _sample, layers = self.take(16), self.take(8), self.list(entry)
        step = layers.pop() if layers and isinstance(layers[-1], Step) else None
        return plain_hash, layers, step

    def bits(self, size):
        return np.unpackbits(np.frombuffer(self.take(size), "u1"), bitorder="little")

    def fields(self, count, width):
        bits = self.bits(math.ceil(count * width / 8))[: count * width].reshape(count, width)
        return (bits.astype("u8") << np.arange(width, dtype="u8")).sum(1, dtype="u8")

    def refs(self):
        return dict(self.list(lambda: (self.text(), (self.number("B"), self.varint()))))

    def properties(self):
        scalars = [lambda: bool(self.varint()), self.svarint, lambda: self.number("d"), self.text]

        def value(kind):
            return scalars[kind]() if kind < 4 else self.list(scalars[kind - 3])

        return dict(self.list(lambda: (self.text(), value(self.number("B")))))


def open_file(path, letter):
    return open_bytes(path.read_bytes(), letter)


def open_bytes(data, letter):
    """The fields of its header, what follows the header, and its features."""
    header = Input(data)
    magic, version, size = header.take(8), header.number("I"), header.number("I")
    checked(data[: size - 16], data[size - 16 : size])
    assert (magic, version) == (b"CKPTDB/" + letter, 1)
    features = dict.fromkeys(header.list(header.text))
    assert set(features) <= {"coded-patches"}
    features |= header.list(lambda: (header.text(), Input(header.blob())))
    assert header.varint() == 1
    return Input(header.blob()), data[size:], features


def read_planes(stored, width, count, seen):
    blobs = [stored.blob() for _ in range(width)]
    seen.update("plain plane" if len(blob) == count else "compressed plane" for blob in blobs)
    planes = [blob if len(blob) == count else zstandard.decompress(blob, count) for blob in blobs]
    return np.stack([np.frombuffer(plane, "u1") for plane in planes], 1).view(f"<u{width}").ravel()


def apply_patch(stored, words, seen):
    cursor = 0

    def group():
        nonlocal cursor
        cursor += stored.varint()
        count, has_gaps = divmod(stored.varint(), 2)
        seen.add("gaps" if has_gaps else "run")
        places = cursor + np.cumsum([*(stored.take(count) if has_gaps else bytes(count))])
        places += np.arange(count)
        words[places] += np.frombuffer(stored.take(count * words.itemsize), words.dtype)
        cursor = places[-1] + 1

    stored.to_end(group)


def apply_coded_patch(stored, words, seen):
    def group():
        count, first, low_bits, value_bits, lowest = (stored.varint() for _ in range(5))
        lows, values = stored.fields(count, low_bits), stored.fields(count, value_bits)
        highs = np.diff(np.flatnonzero(stored.bits(stored.varint())), prepend=-1) - 1
        places = first + np.cumsum((highs << low_bits) + lows.astype(int)) + np.arange(count)
        zigzag = (values + np.uint64(lowest)).astype(words.dtype)
        words[places] += (zigzag >> 1) ^ -(zigzag & 1)

    seen.add("several groups" if len(stored.to_end(group)) > 1 else "one group")


def apply_layer(codec, stored, page, seen):
    """Adds the codec's variants that it meets to `seen`."""
    if codec == 1:
        page[:] = stored.take(len(page))
        return
    seen.add(width := stored.varint())
    words = np.frombuffer(page, f"<u{width}")
    if codec == 2:
        is_rotated, plain = stored.varint(), read_planes(stored, width, len(words), seen)
        seen.add("rotated" if is_rotated else "unrotated")
        words[:] = plain >> 1 | plain << (8 * width - 1) if is_rotated else plain
    elif codec in (3, 5):
        (apply_patch if codec == 3 else apply_coded_patch)(stored, words, seen)
    else:
        zigzag = read_planes(stored, width, len(words), seen)
        words += (zigzag >> 1) ^ -(zigzag & 1)


def escaped(text):
    return re.sub("[\0-\x1f\x7f/%]", lambda found: f"%{ord(found[0]):02X}", text)


def part_for(key, keys):
    if isinstance(key, Tagged):
        return f"%({escaped(key.tag)})({bracketed(key.content)})"
    is_small_integer = type(key) is int and -(2**63) <= key < 2**63
    if (isinstance(key, str) and key) or (is_small_integer and str(key) not in keys):
        return escaped(str(key))
    return f"%({bracketed(key)})"


def bracketed(key):
    if type(key) is int and not -(2**63) <= key < 2**63:
        fewest_bytes = max(key, ~key).bit_length() // 8 + 1
        return f"int:{key.to_bytes(fewest_bytes, 'little', signed=True).hex()}"
    match key:
        case str():
            return f"str:{escaped(key)}"
        case bytes():
            return f"bytes:{key.hex()}"
        case float():
            return f"float:{struct.pack('>d', key).hex()}"
    return str(key).lower()


class Snapshot:
    """`tensors` and `attachments` are by name. `state` has a Tensor for each tensor."""

    def __init__(self, store, name):
        self._store = store
        fields, body, features = open_file(store.folder / "snapshots" / name, b"M")
        self.scrub_turn = features["scrub"].number("Q") if "scrub" in features else None
        self.has_coded_patches = "coded-patches" in features
        assert fields.take(16) == store.uuid
        tree, tensors, attachments, segments = (fields.section(body) for _ in range(4))
        self.uuid, self.parent, self.time = fields.take(16), fields.number("Q"), fields.number("q")
        self.bytes_written, self.branch = fields.number("Q"), fields.text()
        self.tags, self.step = fields.list(fields.text), None
        if fields.varint():
            self.step = fields.svarint()
        self.properties, self.moved_branch = fields.properties(), fields.varint()
        listed = segments.list(lambda: (segments.segment(), segments.varint(), segments.varint()))
        self._segments = {name: store.read_segment(name, size) for name, size, _used in listed}
        self._boxes = set()
        self.tensors = self._read_table(tensors, body)
        self.attachments = {n: each.data for n, each in self._read_table(attachments, body).items()}
        self._nodes = {}
        self.state = self._build(self._read_node(tree), "", {})
        self.subtrees = []
        if "subtrees" in features:
            directory = features["subtrees"].section(body)
            for block in self._blocks(directory, body):
                self.subtrees += block.to_end(lambda block=block: self._check_subtree(block, body))
        self.parts = []
        if "parts" in features:
            for block in self._blocks(features["parts"].section(body), body):
                self.parts += block.to_end(lambda block=block: self._check_part(block, body))

    def _check_part(self, block, body):
        """Returns the names of its boxes, each of which the tensor table has too."""
        key, part, hashes = block.text(), block.section(body), []
        segments = part.list(part.segment)

        def box():
            start, name = part.tell(), part.text()
            place = bytearray(part.getvalue()[start : part.tell()])
            (_, item_size), rank = DTYPES[part.number("B")], part.varint()
            place.append(rank)
            ranges = []
            for _ in range(rank):
                start, offset = part.tell(), part.varint()
                place += part.getvalue()[start : part.tell()]
                ranges.append((offset, part.varint()))
            size = math.prod(length for _, length in ranges) * item_size
            assert (*ranges, hash_of(self._read_pages(part, segments, size))) in self._boxes
            hashes.append(struct.unpack("<2Q", hash_of(place)))
            return name

        names = part.list(box)
        listed = part.list(lambda: (part.segment(), part.varint(), part.varint()))
        assert {name for name, _, _ in listed} <= self._segments.keys()
        low, high = (sum(each[half] for each in hashes) % 2**64 for half in range(2))
        assert key == f"{high:016x}{low:016x}"
        return names

    def _check_subtree(self, block, body):
        name, node, first_tensor = block.text(), block.section(body), block.varint()
        assert self._read_node(node) == self._nodes[name]
        assert first_tensor == sum(each.encode() < f"{name}/".encode() for each in self.tensors)
        return name

    @staticmethod
    def _blocks(directory, body):
        return directory.to_end(lambda: (directory.text(), directory.section(body))[1])

    def _bytes_at(self, segment, offset, size):
        return self._segments[segment][offset : offset + size]

    def _read_table(self, directory, body):
        records = {}
        for block in self._blocks(directory, body):
            self._store.seen["second block"] += bool(records)
            records |= self._read_block(block)
        return {
            name: each._replace(data=records[holder][1].data)
            for name, (holder, each) in records.items()
        }

    def _read_block(self, block):
        segments = block.list(block.segment)

        def record():
            name, (dtype, item_size) = block.text(), DTYPES[block.number("B")]
            shape, kind, attributes = block.list(block.varint), block.text(), block.properties()
            items = np.zeros([*shape, item_size], "u1")
            holder = block.text() if block.varint() else None
            if holder is None:
                boxes = block.list(lambda: self._read_box(block, segments, items))
                self._store.seen["sharded tensor"] += len(boxes) > 1
            tensor = Tensor(dtype, tuple(shape), items.tobytes(), kind, attributes)
            return name, (name if holder is None else holder, tensor)

        return dict(block.to_end(record))

    def _read_box(self, block, segments, items):
        ranges = [(block.varint(), block.varint()) for _ in items.shape[:-1]]
        box = items[tuple(slice(offset, offset + length) for offset, length in ranges)]
        data = self._read_pages(block, segments, box.size)
        self._boxes.add((*ranges, hash_of(data)))
        box[...] = np.frombuffer(data, "u1").reshape(box.shape)

    def _read_pages(self, block, segments, size):
        page_size, per_table = block.varint(), block.varint()
        count, pages = math.ceil(size / page_size), []
        while len(pages) < count:
            if min(per_table, count - len(pages)) == 1:
                pages.append(block.page(segments))
            else:
                pages += self._read_page_table(block, segments)
        starts = range(0, size, page_size)
        return b"".join(
            self._read_page(*page, min(page_size, size - start))
            for start, page in zip(starts, pages, strict=True)
        )

    def _read_page_table(self, block, segments):
        self._store.seen["page table"] += 1
        table = Input(checked(self._bytes_at(*block.extent(segments)), block.take(16)))
        own_segments = table.list(table.segment)
        pages = table.list(lambda: table.page(own_segments))
        checked(b"".join(plain_hash for plain_hash, *_ in pages), block.take(16))
        return pages

    def _read_page(self, plain_hash, layers, step, size):
        codecs = [codec for codec, _ in layers]
        assert self.has_coded_patches or not (step or 5 in codecs)
        self._store.seen[("layers", *codecs)] += 1
        page = self._apply(layers, bytearray(size))
        if step and (earlier := self._store.pages.get(step.earlier_hash)):
            self._store.seen[("step to", *codecs)] += 1
            checked(self._apply([(step.codec, step.extent)], bytearray(earlier)), plain_hash)
        self._store.pages[plain_hash[:8]] = page
        return checked(page, plain_hash)

    def _apply(self, layers, page):
        for codec, extent in layers:
            apply_layer(codec, Input(self._bytes_at(*extent)), page, self._store.variants[codec])
        return page

    def _read_node(self, tree):
        """Scalars as themselves, and any other node as its number and its fields."""
        self._store.seen["node", kind := tree.number("B")] += 1

        def node():
            return self._read_node(tree)

        if kind < 3:
            return [None, False, True][kind]
        return {
            3: tree.svarint,
            4: lambda: int.from_bytes(tree.blob(), "little", signed=True),
            5: lambda: tree.number("d"),
            6: tree.text,
            7: tree.blob,
            8: lambda: [8, *enumerate(tree.list(node))],
            9: lambda: [9, *enumerate(tree.list(node))],
            10: lambda: [10, *tree.list(lambda: (node(), node()))],
            11: lambda: [11, list(self.tensors)[tree.varint()]],
            12: lambda: [12, tree.text(), node(), node()],
            13: lambda: [13, tree.text()],
        }[kind]()

    def _build(self, node, name, named):
        self._nodes.setdefault(name, node)
        match node:
            case [11, own_name]:
                assert own_name == name
                named[name] = self.tensors[name]
            case [12, tag, content, detail]:
                content = self._build(content, name, named)
                named[name] = Tagged(tag, content, self._build(detail, "", {}))
            case [13, target]:
                return named[target]
            case [kind, *entries]:
                items = named[name] = {} if kind == 10 else [None] * len(entries)
                keys = [self._build(key, "", {}) for key, _ in entries]
                for key, (_, item) in zip(keys, entries, strict=True):
                    child = f"{name}/{part_for(key, keys)}".lstrip("/")
                    items[key] = self._build(item, child, named)
                named[name] = tuple(items) if kind == 9 else items
            case _:
                return node
        return named[name]


class Store:
    """`seen` counts the kinds of things that were read, and `variants` has each codec's."""

    def __init__(self, folder):
        self.folder, self.seen, self.variants = Path(folder), Counter(), defaultdict(set)
        self.pages = {}  # By the low half of the hash, for step patches.
        self.uploads, self.origins = {}, {}
        record = max(self.folder.glob("log/" + "[0-9]" * 20), default=None)
        catalog = self._read_record(record) if record else (self.folder / "catalog").read_bytes()
        fields, body, features = open_bytes(catalog, b"C")
        if "removed" in features:
            self._read_origins(features["removed"].section(body))
        self.uuid, next_id, count = fields.take(16), fields.number("Q"), fields.number("Q")
        history, damaged = fields.section(body), fields.section(body)
        self.snapshots = dict(history.list(lambda: self._read_listed(history)))
        assert len(self.snapshots) == count
        revised = features["revisions"].section(body) if "revisions" in features else Input()
        self.revisions = revised.to_end(
            lambda: (revised.varint(), revised.text(), revised.varint())
        )
        refs = history.refs()
        self.copies = history.list(lambda: (history.take(16), history.varint(), history.take(16)))
        self.exchanges = history.list(
            lambda: (history.take(16), history.varint(), history.varint(), history.refs())
        )
        segments = damaged.list(damaged.segment)
        self.damaged = damaged.list(lambda: damaged.extent(segments))
        while not record and (self.folder / "snapshots" / f"{next_id}.0").exists():
            self.seen["commit after the catalog"] += 1
            snapshot = self.snapshots[next_id] = Snapshot(self, f"{next_id}.0")
            refs |= dict.fromkeys(snapshot.tags, (1, next_id))
            refs |= {snapshot.branch: (0, next_id)} if snapshot.moved_branch else {}
            next_id += 1
        self.branches = {name: number for name, (kind, number) in refs.items() if kind == 0}
        self.tags = {name: number for name, (kind, number) in refs.items() if kind == 1}

    def _read_record(self, path):
        fields, body, _ = open_file(path, b"L")
        assert fields.number("Q") == int(path.name)
        catalog, rest = fields.section(body), fields.section(body)
        self.writers, self.clean_ups = rest.list(lambda: rest.number("Q")), rest.varint()
        self.unlisted = rest.list(lambda: [rest.varint() for _ in range(4)])
        self.deleted = rest.list(lambda: (rest.segment(), rest.varint(), rest.varint()))
        self.uploads = dict(rest.list(lambda: (rest.segment(), rest.varint())))
        return catalog.getvalue()

    def _read_origins(self, runs):
        end = 1
        for gap, last, origin in runs.list(lambda: (runs.varint(), runs.varint(), runs.take(4))):
            first, end = end + gap, end + gap + last + 1
            self.origins |= dict.fromkeys(range(first, end), origin)

    def _read_listed(self, history):
        number, generation, _form = history.varint(), history.varint(), history.varint()
        snapshot = Snapshot(self, f"{number}.{generation}")
        snapshot.properties |= history.properties()
        return number, snapshot

    def read_segment(self, name, size):
        upload = f".{self.uploads[name]:016x}" if name in self.uploads else ""
        path = self.folder / "segments" / (name + upload)
        data = path.read_bytes()
        assert (open_file(path, b"S")[0].segment(), len(data)) == (name, size)
        footer_size = int.from_bytes(data[-24:-16], "little")
        footer, end = Input(checked(data[-24 - footer_size : -24], data[-16:])), 0
        for _ in range(footer.varint()):
            _content, start = footer.number("B"), end + footer.varint()
            end = start + footer.varint()
            checked(data[start:end], footer.take(16))
        return data
