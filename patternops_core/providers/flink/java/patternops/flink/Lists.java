package patternops.flink;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Objects;
import java.util.stream.Collectors;
import org.apache.flink.types.Row;
import patternops.flink.Call.TakesNulls;

/** Lists of texts, and the aggregates that need all of a group's values. */
final class Lists {
    @TakesNulls
    public static String[] list(Object... items) {
        return Arrays.copyOf(items, items.length, String[].class);
    }

    public static long size(String[] items) {
        return items.length;
    }

    public static boolean holds(String[] items, String item) {
        return Arrays.asList(items).contains(item);
    }

    /** Counted from 1, or back from -1. */
    public static String item(String[] items, long place) {
        long at = place < 0 ? items.length + place : place - 1;
        return at >= 0 && at < items.length ? items[(int) at] : null;
    }

    public static String listText(String[] items) {
        return Arrays.stream(items).map(Lists::jsonText).collect(Collectors.joining(",", "[", "]"));
    }

    /** Each row is a text and then its sort keys. `ways` has the direction of each key, parted by commas. */
    public static String joinInOrder(Row[] rows, String separator, String ways) {
        Comparator<Row> order = (one, other) -> 0;
        int place = 0;
        for (String way : ways.isEmpty() ? new String[0] : ways.split(",")) {
            int at = ++place;
            Comparator<Object> values = Values::compare;
            values = way.startsWith("desc") ? values.reversed() : values;
            values = way.endsWith("first") ? Comparator.nullsFirst(values) : Comparator.nullsLast(values);
            order = order.thenComparing(row -> row.getField(at), values);
        }
        String[] texts = Arrays.stream(rows).sorted(order).map(row -> (String) row.getField(0))
                .filter(Objects::nonNull).toArray(String[]::new);
        return texts.length == 0 ? null : String.join(separator, texts);
    }

    public static Double quantileBetween(Object[] values, String share) {
        Object[] sorted = sorted(values);
        if (sorted.length == 0) return null;
        double place = (sorted.length - 1) * Double.parseDouble(share), beyond = place - Math.floor(place);
        double low = (Double) sorted[(int) place], high = (Double) sorted[(int) Math.ceil(place)];
        return beyond == 0 ? low : low * (1 - beyond) + high * beyond;
    }

    public static Long quantileAmong(Object[] values, String share) {
        Object[] sorted = sorted(values);
        BigDecimal place = new BigDecimal(share).multiply(BigDecimal.valueOf(sorted.length));
        return sorted.length == 0 ? null : (Long) sorted[Math.max(place.setScale(0, RoundingMode.CEILING).intValue(), 1) - 1];
    }

    private static Object[] sorted(Object[] values) {
        return Arrays.stream(values).filter(Objects::nonNull).sorted(Values::compare).toArray();
    }

    private static String jsonText(String text) {
        if (text == null) return "null";
        StringBuilder quoted = new StringBuilder("\"");
        for (char each : text.toCharArray()) {
            int escape = "\"\\\b\f\n\r\t".indexOf(each);
            if (escape >= 0) quoted.append('\\').append("\"\\bfnrt".charAt(escape));
            else if (each < ' ') quoted.append(String.format("\\u%04X", (int) each));
            else quoted.append(each);
        }
        return quoted.append('"').toString();
    }
}
