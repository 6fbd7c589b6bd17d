package patternops.flink;

import java.io.IOException;
import java.math.BigDecimal;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.StreamReadConstraints;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.json.JsonReadFeature;

/** Casts from text. A rare form that DuckDB may read, and these do not, fails even under `try_cast`. */
final class CastsFromText {
    private static final String DIGITS = "[0-9]++(?:_[0-9]++)*+";
    private static final Pattern NUMBER = Pattern.compile(
            "\\s*([+-]?(?:" + DIGITS + "(?:\\.(?:" + DIGITS + ")?)?|\\." + DIGITS + ")(?:[eE][+-]?[0-9]{1,4})?)\\s*");
    private static final Pattern NO_NUMBER = Pattern.compile("(?i)\\s*([+-]?)(?:(nan)|inf|infinity)\\s*");
    private static final String RARE_POWER = "[-+0-9._]+e[-+]?(?:[0-9]{5,}|[0-9]+_[0-9_]+)";
    private static final Pattern RARE_NUMBER = Pattern.compile("(?i)\\s*(0[xb][0-9a-f_]+|" + RARE_POWER + ")\\s*");
    private static final Pattern RARE_FLOAT =
            Pattern.compile("(?i)\\s*(\\+-(?:[0-9.]|inf|nan).*|[-+]?nan\\(\\w*\\)|" + RARE_POWER + ")\\s*");
    private static final String CLOCK =
            "(?<hour>[0-9]{1,2}):(?<minute>[0-9]{1,2})(?::(?<second>[0-9]{1,2})(?:\\.(?<fraction>[0-9]+))?)?";
    private static final Pattern TIME = Pattern.compile(" *" + CLOCK + " *");
    private static final Pattern DATETIME = Pattern.compile(
            " *(?!0000)(?<year>[0-9]{4})-(?<month>[0-9]{1,2})-(?<day>[0-9]{1,2})(?:[T ]" + CLOCK
                    + "(?<zone>Z| UTC|(?<hours>[+-][0-9]{2})(?::?(?<minutes>[0-9]{2}))?)?)? *");
    private static final Pattern RARE_DATETIME = Pattern.compile("(?i)\\s*-?(?:inf|epoch|[0-9]+[-/\\\\ ][0-9]+[-/\\\\ ][0-9])");
    private static final Pattern UNREAD_ZONE = Pattern.compile(":[0-9.]+(?: [Z+-]|UTC)");
    private static final Pattern STRING_OR_WORD =
            Pattern.compile("(\"(?:[^\"\\\\]++|\\\\.)*+\"?)|(?i)(?<![\\w.+])(?:nan|infinity|inf)(?![\\w.])");
    private static final JsonFactory JSON = JsonFactory.builder()
            .enable(JsonReadFeature.ALLOW_TRAILING_COMMA)
            .streamReadConstraints(StreamReadConstraints.builder()
                    .maxNestingDepth(Integer.MAX_VALUE).maxNumberLength(Integer.MAX_VALUE).build())
            .build();

    public static Boolean toBoolean(String text, boolean lenient) {
        return switch (text.toLowerCase(Locale.ROOT)) {
            case "true", "t", "yes", "y", "1" -> Boolean.TRUE;
            case "false", "f", "no", "n", "0" -> Boolean.FALSE;
            default -> Numbers.<Boolean>settled(null, "boolean", lenient);
        };
    }

    public static String toJson(String text, boolean lenient) {
        return Numbers.settled(isJson(text) ? text : null, "json", lenient);
    }

    public static Long toTime(String text, boolean lenient) {
        Matcher found = TIME.matcher(text);
        if (!found.matches() && text.contains(":")) throw new Fault("ambiguous");
        return Numbers.settled(found.matches() ? clock(found) : null, "time", lenient);
    }

    /** `type` is `date`, `datetime` or `timestamp`. The first two drop an offset. */
    public static Long toMoment(String text, String type, String zone, boolean lenient) {
        Matcher found = DATETIME.matcher(text);
        if (found.matches()) return Numbers.settled(moment(found, type, zone), type, lenient);
        if (RARE_DATETIME.matcher(text).lookingAt() && !UNREAD_ZONE.matcher(text).find()) throw new Fault("ambiguous");
        return Numbers.settled(null, type, lenient);
    }

    static BigDecimal exact(String text) {
        String digits = digitsOf(text);
        return digits == null ? null : new BigDecimal(digits);
    }

    static Double floating(String text) {
        Matcher word = NO_NUMBER.matcher(text);
        if (word.matches()) return Double.valueOf(word.group(1) + (word.group(2) == null ? "Infinity" : "NaN"));
        Matcher found = NUMBER.matcher(text);
        if (found.matches()) return Double.valueOf(found.group(1).replace("_", ""));
        if (RARE_FLOAT.matcher(text).matches()) throw new Fault("ambiguous");
        return null;
    }

    static long fraction(String digits) {
        return digits == null ? 0 : Long.parseLong((digits + "00000").substring(0, 6));
    }

    private static String digitsOf(String text) {
        Matcher found = NUMBER.matcher(text);
        if (found.matches()) return found.group(1).replace("_", "");
        if (RARE_NUMBER.matcher(text).matches()) throw new Fault("ambiguous");
        return null;
    }

    private static Long moment(Matcher found, String type, String zone) {
        Long day = Datetimes.date(number(found, "year"), number(found, "month"), number(found, "day"));
        Long time = clock(found);
        if (day == null || time == null) return null;
        if (type.equals("date")) return day;
        long clock = Datetimes.startOf(day) + time;
        if (type.equals("datetime")) return clock;
        if (found.group("zone") == null) return Datetimes.instant(clock, zone);
        long minutes = Math.abs(number(found, "hours")) * 60L + number(found, "minutes");
        return clock - (found.group("zone").startsWith("-") ? -minutes : minutes) * 60 * Datetimes.SECOND;
    }

    private static Long clock(Matcher found) {
        int hour = number(found, "hour"), minute = number(found, "minute"), second = number(found, "second");
        if (hour == 24 && minute == 0 && second == 0) throw new Fault("ambiguous");
        if (hour > 23 || minute > 59 || second > 59) return null;
        return ((hour * 60L + minute) * 60 + second) * Datetimes.SECOND + fraction(found.group("fraction"));
    }

    private static int number(Matcher found, String name) {
        return found.group(name) == null ? 0 : Integer.parseInt(found.group(name));
    }

    private static boolean isJson(String text) {
        // DuckDB takes these words for numbers.
        String strict = STRING_OR_WORD.matcher(text).replaceAll(found -> found.group(1) == null ? "0" : "$1");
        try (JsonParser parser = JSON.createParser(strict)) {
            return parser.nextToken() != null && parser.skipChildren().nextToken() == null;
        } catch (IOException error) {
            return false;
        }
    }
}
