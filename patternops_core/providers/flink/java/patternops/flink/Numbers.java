package patternops.flink;

import java.math.BigDecimal;
import java.math.RoundingMode;
import org.apache.flink.table.data.DecimalData;

/** Arithmetic and casts between numbers. Flink's own wrap around, give NULL or cut where DuckDB's fail or round. */
final class Numbers {
    public static long whole(long one, String operator, long other, int bits) {
        if (other == 0 && (operator.equals("//") || operator.equals("%"))) throw new Fault("division");
        long result = switch (operator) {
            case "+" -> Math.addExact(one, other);
            case "-" -> Math.subtractExact(one, other);
            case "*" -> Math.multiplyExact(one, other);
            case "//" -> other == -1 ? Math.negateExact(one) : one / other;
            default -> one % other;
        };
        return bits == 32 ? Math.toIntExact(result) : result;
    }

    public static DecimalData decimal(Object left, String operator, Object right, int precision, int scale) {
        BigDecimal one = Values.exact(left), other = Values.exact(right);
        if (other.signum() == 0 && (operator.equals("//") || operator.equals("%"))) throw new Fault("division");
        BigDecimal result = switch (operator) {
            case "+" -> one.add(other);
            case "-" -> one.subtract(other);
            case "*" -> one.multiply(other);
            case "//" -> one.divideToIntegralValue(other);
            default -> one.remainder(other);
        };
        return fitted(result, precision, scale);
    }

    /** Flink's planner would take floats for exact numbers wherever both are written out. */
    public static double floating(double one, String operator, double other) {
        if (other == 0 && operator.equals("//")) throw new Fault("division");
        return switch (operator) {
            case "+" -> one + other;
            case "-" -> one - other;
            case "*" -> one * other;
            case "%" -> one % other;
            case "^" -> one == 1 || (one == -1 && Double.isInfinite(other)) ? 1 : Math.pow(one, other);
            default -> one / other;
        };
    }

    public static double ofFloat(String name, double value) {
        return switch (name) {
            case "negative" -> -value;
            case "abs" -> Math.abs(value);
            case "floor" -> Math.floor(value);
            case "even" -> Math.rint(value);
            case "ceil" -> Math.ceil(value);
            case "trunc" -> value < 0 ? Math.ceil(value) : Math.floor(value);
            case "sqrt" -> Math.sqrt(value);
            case "exp" -> Math.exp(value);
            case "ln" -> Math.log(value);
            default -> Math.log10(value);
        };
    }

    public static boolean isFinite(double value) {
        return Double.isFinite(value);
    }

    public static boolean isNan(double value) {
        return Double.isNaN(value);
    }

    public static long sign(double value) {
        return (long) Math.signum(value);
    }

    public static Object absolute(Object value) {
        return value instanceof BigDecimal number ? number.abs() : (Object) Math.absExact((Long) value);
    }

    /** `mode` is one of Java's. */
    public static DecimalData rounded(Object value, int places, String mode, int precision, int scale) {
        return fitted(Values.exact(value).setScale(places, RoundingMode.valueOf(mode)), precision, scale);
    }

    public static double roundedFloat(double value, int places) {
        double unit = Double.parseDouble("1e" + Math.abs(places));
        double size = Math.abs(value), scaled = places < 0 ? size / unit : size * unit;
        if (!(scaled < 0x1p52)) return value;
        double whole = awayFromZero(scaled);
        // A product that lands on a half may have been rounded up to it.
        if (places > 0 && whole - scaled == 0.5 && Math.fma(size, unit, -scaled) < 0) whole--;
        return Math.copySign(places < 0 ? whole * unit : whole / unit, value);
    }

    /** Flink's `sum` starts again after an overflow. `bound` is the sum of the values' sizes. */
    @Call.TakesNulls
    public static Object checkedSum(BigDecimal total, Double bound, int wholeDigits) {
        if (bound != null && bound >= Math.pow(10, wholeDigits)) throw new Fault("overflow");
        return total;
    }

    /** Only the quotient is rounded. */
    public static Double mean(BigDecimal total, long count) {
        return count == 0 ? null : total.unscaledValue().doubleValue() / (count * Math.pow(10, total.scale()));
    }

    public static Double toFloat(Object value, boolean lenient) {
        if (value instanceof String text) return settled(CastsFromText.floating(text), "float", lenient);
        return value instanceof Double own ? own : asExact(value).doubleValue();
    }

    public static Long toWhole(Object value, int bits, boolean lenient) {
        BigDecimal number = value instanceof Double own ? wholeOf(Math.rint(own)) : asExact(value);
        BigDecimal whole = number == null ? null : number.setScale(0, RoundingMode.HALF_UP);
        boolean fits = whole != null && whole.toBigInteger().bitLength() < bits;
        return settled(fits ? (Long) whole.longValue() : null, "integer", lenient);
    }

    public static DecimalData toDecimal(Object value, boolean lenient, int precision, int scale) {
        BigDecimal number;
        if (value instanceof Double own) {
            number = wholeOf(awayFromZero(own * Double.parseDouble("1e" + scale)));
            number = number == null ? null : number.movePointLeft(scale);
        } else {
            number = asExact(value);
        }
        DecimalData result = number == null ? null : DecimalData.fromBigDecimal(number, precision, scale);
        return settled(result, "decimal", lenient);
    }

    static <T> T settled(T value, String type, boolean lenient) {
        if (value == null && !lenient) throw new Fault("conversion " + type);
        return value;
    }

    private static BigDecimal asExact(Object value) {
        if (value instanceof String text) return CastsFromText.exact(text);
        return value instanceof Boolean truth ? BigDecimal.valueOf(truth ? 1 : 0) : Values.exact(value);
    }

    private static BigDecimal wholeOf(double whole) {
        return Double.isFinite(whole) ? new BigDecimal(whole) : null;
    }

    private static double awayFromZero(double value) {
        double size = Math.abs(value), below = Math.floor(size);
        return Math.copySign(size - below >= 0.5 ? below + 1 : below, value);
    }

    private static DecimalData fitted(BigDecimal number, int precision, int scale) {
        DecimalData result = DecimalData.fromBigDecimal(number, precision, scale);
        if (result == null) throw new Fault("overflow");
        return result;
    }
}
