package patternops.flink;

import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import java.time.LocalDate;

/** Casts to text. */
final class CastsToText {
    /** Of a boolean or an exact number. */
    public static String text(Object value) {
        return value instanceof BigDecimal number ? number.toPlainString() : value.toString();
    }

    /** Of a decimal that has no room before its point. */
    public static String fractionText(BigDecimal value) {
        return value.toPlainString().replace("0.", ".");
    }

    /** The fewest digits that read back as the same float, which Java 17 does not always find. */
    public static String floatText(double value) {
        if (Double.isNaN(value)) return "nan";
        if (Double.isInfinite(value)) return value < 0 ? "-inf" : "inf";
        if (value == 0) return Double.toString(value);
        BigDecimal exact = new BigDecimal(value), shortest;
        int count = Math.abs(value) < Double.MIN_NORMAL ? 1 : 15;
        do {
            shortest = exact.round(new MathContext(count++, RoundingMode.HALF_EVEN)).stripTrailingZeros();
        } while (Double.parseDouble(shortest.toString()) != value);
        int exponent = shortest.precision() - shortest.scale() - 1;
        if (exponent >= -4 && exponent < 16) return shortest.toPlainString() + (shortest.scale() > 0 ? "" : ".0");
        String sign = exponent < 0 ? "e-" : "e+";
        return shortest.scaleByPowerOfTen(-exponent).toPlainString() + sign + padded(Math.abs(exponent), 2);
    }

    public static String dateText(long days) {
        LocalDate day = LocalDate.ofEpochDay(days);
        int year = day.getYear();
        return padded(year > 0 ? year : 1 - year, 4) + "-" + padded(day.getMonthValue(), 2) + "-"
                + padded(day.getDayOfMonth(), 2) + (year > 0 ? "" : " (BC)");
    }

    public static String timeText(long micros) {
        long seconds = micros / Datetimes.SECOND, fraction = micros % Datetimes.SECOND;
        String whole = padded(seconds / 3600, 2) + ":" + padded(seconds / 60 % 60, 2) + ":" + padded(seconds % 60, 2);
        return fraction == 0 ? whole : whole + "." + Texts.trim(padded(fraction, 6), "0", false, true);
    }

    public static String datetimeText(long clock) {
        return dateText(Datetimes.dayOf(clock)) + " " + timeText(Datetimes.timeOf(clock));
    }

    public static String timestampText(long instant, String zone) {
        long offset = Datetimes.offset(instant, zone);
        String east = timeText(Math.abs(offset)).replaceFirst("(:00)+$", "");
        return datetimeText(instant + offset) + (offset < 0 ? "-" : "+") + east;
    }

    static String padded(long number, int width) {
        String digits = Long.toString(number);
        return "0".repeat(Math.max(0, width - digits.length())) + digits;
    }
}
