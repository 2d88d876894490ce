"""This module lists torch's names by what they do, for both engines. A test holds each list to torch itself."""

from pathlib import Path


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Every overload gives one tensor.
OPERATIONS = _names(Path(__file__).with_name("tensor_operations.txt").read_text(encoding="ascii"))
CASTS = _names("float double half bfloat16 cfloat cuda cpu long int bool short byte char")
CONSTRUCTORS = _names("tensor as_tensor from_numpy Tensor Parameter new_tensor as_subclass")
ONE_TENSOR = OPERATIONS | CASTS | CONSTRUCTORS
# Methods that hardly anything but a tensor or an array has.
DISTINCTIVE = _names(
    "contiguous clone detach view view_as reshape reshape_as permute transpose squeeze unsqueeze expand expand_as "
    "type_as float double half bfloat16 long sum mean flatten new_zeros new_ones new_empty new_full masked_fill clamp"
)
# Modules, process groups and containers have methods of these names too, which may return anything.
AMBIGUOUS = _names(
    "norm linear embedding dropout layer_norm conv1d conv2d conv3d gather scatter select add sub pad inverse "
    "sort mode to"
)
# The result is, or may be, the same memory.
VIEWS = _names(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze transpose permute t expand expand_as narrow "
    "select detach contiguous as_strided movedim diagonal ravel"
)
VIEW_ATTRIBUTES = _names("T mT H mH data real imag")
# The result takes only its shape and type from the first argument.
SHAPED_LIKE = _names(
    "zeros_like ones_like empty_like full_like rand_like randn_like new_zeros new_ones new_empty new_full new_tensor"
)
MAY_COPY = _names("reshape reshape_as flatten contiguous ravel")
# Nothing meaningful is in the result until it is written to.
ZEROS = _names("zeros zeros_like new_zeros empty empty_like new_empty")
UNINITIALISED = _names("empty empty_like new_empty")
INTEGRAL = _names(
    "long int bool short byte char argmax argmin argsort randint randperm eq ne lt le gt ge isnan isfinite"
)
# With a dimension these give (values, indices).
PAIR_WITH_DIMENSION = _names("max min median nanmedian")
PAIRS = _names("sort topk kthvalue mode cummax cummin aminmax var_mean std_mean slogdet")
TENSOR_TUPLES = _names("split chunk unbind tensor_split split_with_sizes meshgrid broadcast_tensors")
TAKE_SEQUENCES = _names(
    "cat concat concatenate stack hstack vstack einsum tensor as_tensor Tensor meshgrid multi_dot index_put block_diag"
)
# No argument of these can be a tuple of tensors.
TAKE_NO_SEQUENCE = _names(
    "add sub mul div pow matmul mm bmm mv dot outer addmm addcmul addcdiv maximum minimum lt le gt ge eq ne where "
    "masked_fill masked_select gather scatter scatter_add index_select index_add type_as view_as expand_as reshape_as "
    "linear clamp"
)
# The second argument of these cannot be None.
TWO_OPERANDS = _names(
    "add sub mul div pow matmul mm bmm mv dot outer addmm maximum minimum linear embedding conv1d conv2d conv3d "
    "conv_transpose1d conv_transpose2d conv_transpose3d"
)
# These functions of torch.distributed write to their first argument, which has this name.
COLLECTIVES = {
    "all_reduce": "tensor",
    "reduce": "tensor",
    "broadcast": "tensor",
    "recv": "tensor",
    "irecv": "tensor",
    "all_gather_into_tensor": "output_tensor",
    "reduce_scatter_tensor": "output",
    "all_to_all_single": "output",
}
# Whatever these take after their first argument is a dimension, a size or a flag.
ONE_OPERAND = _names(
    "sum mean prod amax amin cumsum cumprod logsumexp softmax log_softmax view reshape flatten unflatten squeeze "
    "unsqueeze transpose permute movedim expand repeat flip roll tril triu chunk split unbind sort topk cat stack"
)
# No keyword of these names takes a tensor that could be trained.
SETTINGS = _names("dim dims keepdim dtype device memory_format non_blocking requires_grad")
NAMESPACES = ("torch", "torch.nn", "torch.nn.functional", "torch.linalg", "torch.special", "torch.nn.parameter")
# Attributes and methods that describe a tensor without reading its values.
METADATA_NUMBERS = _names("ndim is_cuda is_sparse requires_grad")
METADATA_ATTRIBUTES = METADATA_NUMBERS | _names("shape dtype device layout")
METADATA_METHODS = _names("size stride dim ndimension numel nelement element_size is_contiguous is_floating_point")
METADATA = METADATA_ATTRIBUTES | METADATA_METHODS
# The result takes only its shape or type from the second argument.
CAST_LIKE = _names("type_as view_as reshape_as expand_as")
# The result is a float, and yet constant almost everywhere.
STEPS = _names("sign sgn round floor ceil trunc heaviside")
# The values without their history.
CUT_THE_GRAPH = _names("data detach item numpy tolist")
# In place: these give the same content however often they run, and these change no value.
OVERWRITES = _names("copy_ zero_ fill_ masked_fill_ clamp_ clamp_min_ clamp_max_ scatter_ resize_ set_")
RESHAPES = _names("unsqueeze_ squeeze_ transpose_ t_ swapaxes_ swapdims_ as_strided_")
INTEGER_DTYPES = _names("int int8 int16 int32 int64 uint8 short long bool")
INTEGER_TENSORS = _names("LongTensor IntTensor ShortTensor ByteTensor CharTensor BoolTensor")
DTYPES = _names("float16 float32 float64 bfloat16 half float double strided") | INTEGER_DTYPES


# ctx: each field that torch empties after forward, with the method that fills it.
CTX_FIELDS = {
    "to_save": "save_for_backward",
    "saved_for_forward": "save_for_forward",
    "dirty_tensors": "mark_dirty",
    "non_differentiable": "mark_non_differentiable",
    "materialize_grads": "set_materialize_grads",
}
CTX_METHODS = frozenset(CTX_FIELDS.values())
SAVING_METHODS = ("save_for_backward", "save_for_forward")
SAVED_NAMES = ("saved_tensors", "saved_variables")
CTX_READ_ONLY = _names("metadata next_functions requires_grad") | set(SAVED_NAMES)
CTX_RESERVED = CTX_READ_ONLY | {*CTX_FIELDS, "apply"}
# Some of these are only in newer versions.
CTX_NAMES = (
    CTX_RESERVED
    | CTX_METHODS
    | _names(
        "name register_hook register_prehook mark_shared_storage maybe_clear_saved_tensors apply_jvp apply_boxed "
        "set_output_grad_dtype output_grad_dtypes"
    )
)


def is_tensor_member(name: str) -> bool:
    known = (ONE_TENSOR, METADATA, VIEW_ATTRIBUTES, PAIRS, PAIR_WITH_DIMENSION, TENSOR_TUPLES)
    return name == "item" or any(name.removesuffix("_") in names for names in known)


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name not in _BOOKKEEPING


_BOOKKEEPING = _names("requires_grad_ detach_ share_memory_ rename_")
