"""Rewrites a GGUF file with the gguf package, as another publisher's tool would have written it."""

import gguf


def rewrite_gguf(
    source, destination, keys=None, without=(), tensors=None, renamed=None, keeps=None
):
    """Sets `keys`, leaves out those that start with one of `without`, and adds `tensors`.

    `renamed` replaces parts of the names of tensors, and `keeps` chooses them by their names.
    """
    keys = keys or {}
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(destination, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if name not in keys and not name.startswith(("GGUF.", "general.architecture", *without)):
            writer.add_key_value(name, field.contents(), *field.types)
    for name, value in keys.items():
        # llama.cpp wants a count to be unsigned.
        kind = (
            gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(name, value, kind)
    for tensor in reader.tensors:
        name = tensor.name
        if keeps and not keeps(name):
            continue
        for old, new in (renamed or {}).items():
            name = name.replace(old, new)
        writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    for name, values in (tensors or {}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return destination
