package patternops.flink;

import java.time.LocalDateTime;
import java.time.Month;
import java.time.format.TextStyle;
import java.util.Locale;

/** `strftime` and `strptime`, for the fields that the renderer lets through. */
final class Formats {
    public static String strftime(long clock, String format) {
        LocalDateTime local = Datetimes.local(clock);
        StringBuilder text = new StringBuilder();
        for (int at = 0; at < format.length(); at++) {
            char each = format.charAt(at);
            text.append(each == '%' ? field(format.charAt(++at), local) : String.valueOf(each));
        }
        return text.toString();
    }

    /** By the first of the formats that fits. */
    public static Long strptime(String text, boolean lenient, Object... formats) {
        for (Object format : formats) {
            Long clock = new Parser(text).by((String) format);
            if (clock != null) return clock;
        }
        if (!lenient) throw new Fault("format");
        return null;
    }

    private static String field(char key, LocalDateTime local) {
        return switch (key) {
            case 'Y' -> CastsToText.padded(local.getYear(), local.getYear() < 0 ? 0 : 4);
            case 'y' -> CastsToText.padded(Math.abs(local.getYear()) % 100, 2);
            case 'm' -> CastsToText.padded(local.getMonthValue(), 2);
            case 'd' -> CastsToText.padded(local.getDayOfMonth(), 2);
            case 'j' -> CastsToText.padded(local.getDayOfYear(), 3);
            case 'H' -> CastsToText.padded(local.getHour(), 2);
            case 'I' -> CastsToText.padded((local.getHour() + 11) % 12 + 1, 2);
            case 'M' -> CastsToText.padded(local.getMinute(), 2);
            case 'S' -> CastsToText.padded(local.getSecond(), 2);
            case 'f' -> CastsToText.padded(local.getNano() / 1000, 6);
            case 'p' -> local.getHour() < 12 ? "AM" : "PM";
            case 'b', 'B' -> local.getMonth().getDisplayName(style(key), Locale.US);
            case 'a', 'A' -> local.getDayOfWeek().getDisplayName(style(key), Locale.US);
            default -> "%";
        };
    }

    private static TextStyle style(char key) {
        return Character.isUpperCase(key) ? TextStyle.FULL : TextStyle.SHORT;
    }

    private static final class Parser {
        private final String text;
        private int at, year = 1900, month = 1, day = 1, hour, minute, second, half = -1;
        private long fraction;

        Parser(String text) {
            this.text = text;
        }

        Long by(String format) {
            skipBlanks();
            for (int place = 0; place < format.length(); place++) {
                char each = format.charAt(place);
                boolean fits;
                if (each == '%') fits = field(format.charAt(++place));
                else if (isBlank(each)) fits = skipBlanks() || (place > 0 && isBlank(format.charAt(place - 1)));
                else fits = at < text.length() && text.charAt(at++) == each;
                if (!fits) return null;
            }
            skipBlanks();
            Long days = Datetimes.date(year, month, day);
            if (at < text.length() || days == null || (half >= 0 && hour > 12)) return null;
            long hours = half < 0 ? hour : hour % 12 + half;
            return Datetimes.startOf(days) + ((hours * 60 + minute) * 60 + second) * Datetimes.SECOND + fraction;
        }

        private boolean field(char key) {
            int start = at;
            return switch (key) {
                case 'Y' -> (year = number(4, 9999)) >= 0;
                case 'y' -> (year = number(2, 99)) >= 0 && (year += year < 69 ? 2000 : 1900) > 0;
                case 'm' -> (month = number(2, 12)) > 0;
                case 'd' -> (day = number(2, 31)) > 0;
                case 'H' -> (hour = number(2, 23)) >= 0;
                case 'I' -> (hour = number(2, 12)) > 0;
                case 'M' -> (minute = number(2, 59)) >= 0;
                case 'S' -> (second = number(2, 59)) >= 0;
                case 'f' -> number(6, 999_999) >= 0 && (fraction = CastsFromText.fraction(text.substring(start, at))) >= 0;
                case 'p' -> (half = word("AM") ? 0 : word("PM") ? 12 : -1) >= 0;
                default -> monthName(style(key));
            };
        }

        private boolean monthName(TextStyle style) {
            for (month = 1; month <= 12; month++) {
                if (word(Month.of(month).getDisplayName(style, Locale.US))) return true;
            }
            return false;
        }

        /** -1 if there is none, or it is too large. */
        private int number(int width, int most) {
            int start = at;
            while (at < text.length() && at - start < width && text.charAt(at) >= '0' && text.charAt(at) <= '9') at++;
            int value = at == start ? -1 : Integer.parseInt(text, start, at, 10);
            return value > most ? -1 : value;
        }

        private boolean word(String word) {
            boolean found = text.regionMatches(true, at, word, 0, word.length());
            at += found ? word.length() : 0;
            return found;
        }

        private boolean skipBlanks() {
            int start = at;
            while (at < text.length() && isBlank(text.charAt(at))) at++;
            return at > start;
        }

        private static boolean isBlank(char each) {
            return each == ' ' || (each >= '\t' && each <= '\r');
        }
    }
}
