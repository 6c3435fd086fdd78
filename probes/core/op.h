// What an op means, whichever host ran it. Rules ask for traits and never compare names.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace culprit::probes {

using Traits = __uint128_t;

constexpr Traits trait(int number) { return Traits{1} << number; }

enum Trait : Traits {
  // What becomes of the operands' values.
  kCopies = trait(0),        ///< Each is moved or cast, perhaps among others, as by `cat` or `where`.
  kSelects = trait(1),       ///< Some of the first operand's are copied.
  kStaysInRange = trait(2),  ///< The results lie about where the first operand's do: a mean, a clamp.
  kAdds = trait(3),          ///< Adds or subtracts.
  kMultiplies = trait(4),
  kDivides = trait(5),
  kNegates = trait(6),
  kSums = trait(7),
  kBounded = trait(8),     ///< Finite operands give finite results.
  kOverwrites = trait(9),  ///< The first operand's are not read.
  kImitates = trait(10),   ///< The second operand's are not read, as in `view_as`.
  kSetsItems = trait(11),  ///< It writes only some of the first operand's.

  // Where values come from, and where they go.
  kAllocates = trait(12),  ///< Returns memory that holds anything.
  kFills = trait(13),      ///< Returns one value throughout.
  kCounts = trait(14),     ///< Returns evenly spaced values.
  kImports = trait(15),    ///< Wraps values from Python or NumPy.
  kInspects = trait(16),   ///< Tells the program what a value is, or whether it is finite.
  kCollective = trait(17),
  kDetaches = trait(18),
  kFreezes = trait(19),
  kReshapes = trait(20),  ///< To a shape that the program gives.
  kSqueezes = trait(21),
  kBroadcasts = trait(22),  ///< Expands its operands to one shape.

  // Layers.
  kLayer = trait(23),  ///< Applies weights.
  kRecurrent = trait(24),
  kDropsOut = trait(25),
  kKeepsStatistics = trait(26),
  kLooksUp = trait(27),  ///< Takes indices first, as an embedding does.
  kHasInplaceFlag = trait(28),
  kSavesResult = trait(29),  ///< Its gradient reads its result, not its input.

  // Probabilities and losses.
  kSoftmax = trait(30),
  kSigmoid = trait(31),
  kLogSoftmax = trait(32),
  kTakesScores = trait(33),  ///< Turns its first operand into probabilities itself.
  kTakesLogs = trait(34),    ///< Wants the logarithms of probabilities.
  kDraws = trait(35),        ///< Samples from probabilities.
  kLogSumExp = trait(36),
  kLoss = trait(37),
  kClassLoss = trait(38),
  kPairsUp = trait(39),  ///< A loss that broadcasts its input against its target.

  // Optimizers.
  kFused = trait(40),
  kUnscales = trait(41),  ///< GradScaler's look for overflows.

  // The operand that must be boolean.
  kMaskFirst = trait(42),
  kMaskSecond = trait(43),

  // What becomes of whole numbers.
  kCasts = trait(44),
  kRounds = trait(45),       ///< They stay as they are, or are left out.
  kBlends = trait(46),       ///< Neighbours are mixed, which gives the values between them.
  kAccumulates = trait(47),  ///< A running sum, which counts the places of a mask.

  // What becomes of the operands' axes.
  kKeepsAxes = trait(48),  ///< The result has them too, counted from the last, if perhaps with other sizes.
  kReduces = trait(49),    ///< It lacks those that the call names, or has them with size 1.
  kJoins = trait(50),      ///< The operands follow each other along the axis that the call names.
  kStacks = trait(51),     ///< They follow each other along a new axis.
  kRegroups = trait(52),   ///< The elements keep their row-major order, in another shape.
  kProduct = trait(53),    ///< Multiplies its last two operands as matrices.
  kLinear = trait(54),     ///< Applies weights along the last axis.
  kConvolves = trait(55),  ///< Applies weights along the second axis.
  kAttends = trait(56),    ///< Each row of its result blends the rows of its third operand.

  // What becomes of large values.
  kLogarithm = trait(57),
  kClamps = trait(58),
  kRectifies = trait(59),  ///< Positive ones stay large, and negative ones do not.
  kDropsSign = trait(60),
  kSubtracts = trait(61),
  kWantsFinite = trait(62),  ///< It raises an error for an operand that is not, as a decomposition does.

  kRandom = trait(63),
  kSeeds = trait(64),
  kExports = trait(65),  ///< The last op that values meet on their way to NumPy or a list.

  kIndexed = trait(66),      ///< Indices into the first operand follow it, and then any values to be stored.
  kIndexesAxis = trait(67),  ///< The call names an axis before those.

  kAnyOp = trait(68),  ///< Every op has this.
};

inline constexpr Traits kTakesIndices = kLooksUp | kClassLoss | kIndexed;

/// Where an op, or its slope, stops being finite.
enum class Domain : std::uint8_t {
  Everywhere,
  Root,        ///< At 0 and below.
  Power,       ///< Like a root, unless the base is large.
  Logarithm,   ///< At 0 and below.
  LogOnePlus,  ///< At -1 and below.
  Quotient,    ///< Where the second operand is 0.
  Reciprocal,
  SignedUnit,  ///< At -1 and 1, and beyond.
  Unit,        ///< At 0 and 1, and beyond.
  FromOne,
  Exponent,
  Deviation,  ///< Of one element, or of equal ones.
  Variance,
  Length,     ///< At the origin.
  Epsilon,    ///< A length that has an `eps` argument.
  Mean,       ///< Of no elements.
  Masked,     ///< Where a whole row is -Inf.
  Alignment,  ///< Where a target needs more frames than its input has.
};

struct Op {
  std::string name;  ///< As the host spells it, and as reports show it: `add_`, `SqrtBackward0`.
  std::string stem;  ///< Without namespace, in-place mark or "Backward0", in lower case: `add`, `sqrt`.
  Traits traits = 0;
  Domain domain = Domain::Everywhere;

  /// Any of them.
  bool has(Traits wanted) const { return (traits & wanted) != 0; }
  /// Whether its stem is in a list with spaces between. A `*` at either end of an item stands for anything.
  /// This is for hosts, where they must know an op's own arguments.
  bool is_among(std::string_view stems) const;
  /// Whether large operands are what makes it non-finite, as they are not for a logarithm or a quotient.
  bool can_overflow() const {
    return domain == Domain::Everywhere || domain == Domain::Power ||
           (domain >= Domain::Exponent && domain <= Domain::Mean);
  }

  /// Whether it uses the values of an argument, and not just its shape or dtype.
  bool reads(std::size_t argument) const {
    return argument == 0 ? !has(kOverwrites) : argument != 1 || !has(kImitates);
  }
};

/// The one Op of that name, which lasts for good. An op that the table lacks has only kAnyOp.
const Op& op_named(std::string_view name);

/// How a call of a layer behaves because of the mode that it was given.
struct Mode {
  bool training = true;
  bool drops_values = false, updates_statistics = false;
  bool differs_in_training = false;  ///< It would do one of those two in train mode.
  bool batch_first = false;          ///< Of an RNN.
};

/// The ops for which mode_of() has anything to say.
inline constexpr Traits kHasMode = kRecurrent | kDropsOut | kKeepsStatistics;

/// An argument of a call by its name. A tensor gives 1, and None or an unknown name gives nothing.
using ArgumentLookup = std::function<std::optional<double>(std::string_view)>;

Mode mode_of(const Op& op, const ArgumentLookup& argument);

}  // namespace culprit::probes
