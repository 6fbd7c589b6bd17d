package patternops.flink;

import java.time.DateTimeException;
import java.time.DayOfWeek;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.temporal.IsoFields;
import java.time.temporal.TemporalAdjusters;
import java.time.zone.ZoneOffsetTransition;
import java.time.zone.ZoneRules;

/** A date is its days since 1970. An instant and a wall clock are microseconds since then. */
final class Datetimes {
    static final long SECOND = 1_000_000, DAY = 86_400 * SECOND;

    public static long wallClock(long instant, String zone) {
        return instant + offset(instant, zone);
    }

    /** Of a repeated hour it takes the later. A skipped one is read by the offset before the change. */
    public static long instant(long clock, String zone) {
        ZoneRules rules = ZoneId.of(zone).getRules();
        LocalDateTime local = local(clock);
        ZoneOffsetTransition change = rules.getTransition(local);
        ZoneOffset offset = change == null ? rules.getOffset(local)
                : change.isGap() ? change.getOffsetBefore() : change.getOffsetAfter();
        return clock - offset.getTotalSeconds() * SECOND;
    }

    public static long dayOf(long clock) {
        return Math.floorDiv(clock, DAY);
    }

    public static long startOf(long day) {
        return Math.multiplyExact(day, DAY);
    }

    public static long timeOf(long clock) {
        return Math.floorMod(clock, DAY);
    }

    public static long monthsLater(long clock, long months) {
        return micros(local(clock).plusMonths(months));
    }

    /** At the same time on the clock. In a repeated hour it keeps the offset that it started with. */
    public static long daysLater(long instant, long days, String zone) {
        long end = Math.addExact(instant, startOf(days)), before = offset(instant, zone);
        return offset(end, zone) == before ? end : instant(end + before, zone);
    }

    public static long part(String name, long clock) {
        LocalDateTime local = local(clock);
        return switch (name) {
            case "year" -> local.getYear();
            case "quarter" -> local.get(IsoFields.QUARTER_OF_YEAR);
            case "month" -> local.getMonthValue();
            case "week" -> local.get(IsoFields.WEEK_OF_WEEK_BASED_YEAR);
            case "isoyear" -> local.get(IsoFields.WEEK_BASED_YEAR);
            case "day" -> local.getDayOfMonth();
            case "dayofyear" -> local.getDayOfYear();
            case "isodow" -> local.getDayOfWeek().getValue();
            case "dayofweek" -> local.getDayOfWeek().getValue() % 7;
            case "hour" -> local.getHour();
            case "minute" -> local.getMinute();
            case "second" -> local.getSecond();
            case "millisecond" -> Math.floorMod(clock, 60 * SECOND) / 1000;
            default -> Math.floorMod(clock, 60 * SECOND);
        };
    }

    public static long truncated(String unit, long clock) {
        LocalDate day = LocalDate.ofEpochDay(dayOf(clock));
        return switch (unit) {
            case "year" -> startOf(day.withDayOfYear(1).toEpochDay());
            case "quarter" -> startOf(day.with(IsoFields.DAY_OF_QUARTER, 1).toEpochDay());
            case "month" -> startOf(day.withDayOfMonth(1).toEpochDay());
            case "week" -> startOf(day.with(DayOfWeek.MONDAY).toEpochDay());
            default -> clock - Math.floorMod(clock, lengthOf(unit));
        };
    }

    /** How many of the unit's boundaries lie between them. */
    public static long boundaries(String unit, long first, long last) {
        long years = part("year", last) - part("year", first);
        return switch (unit) {
            case "year" -> years;
            case "quarter" -> years * 4 + part(unit, last) - part(unit, first);
            case "month" -> years * 12 + part(unit, last) - part(unit, first);
            default -> Math.floorDiv(last, lengthOf(unit)) - Math.floorDiv(first, lengthOf(unit));
        };
    }

    public static long lastDay(long day) {
        return LocalDate.ofEpochDay(day).with(TemporalAdjusters.lastDayOfMonth()).toEpochDay();
    }

    public static long makeDate(long year, long month, long day) {
        return Numbers.settled(date(Math.toIntExact(year), Math.toIntExact(month), Math.toIntExact(day)), "date", false);
    }

    /** NULL if there is no such day. */
    static Long date(int year, int month, int day) {
        try {
            return LocalDate.of(year, month, day).toEpochDay();
        } catch (DateTimeException error) {
            return null;
        }
    }

    static long offset(long instant, String zone) {
        Instant second = Instant.ofEpochSecond(Math.floorDiv(instant, SECOND));
        return ZoneId.of(zone).getRules().getOffset(second).getTotalSeconds() * SECOND;
    }

    static LocalDateTime local(long clock) {
        int nanos = (int) Math.floorMod(clock, SECOND) * 1000;
        return LocalDateTime.ofEpochSecond(Math.floorDiv(clock, SECOND), nanos, ZoneOffset.UTC);
    }

    private static long micros(LocalDateTime local) {
        return Math.multiplyExact(local.toEpochSecond(ZoneOffset.UTC), SECOND) + local.getNano() / 1000;
    }

    private static long lengthOf(String unit) {
        return switch (unit) {
            case "day" -> DAY;
            case "hour" -> 3600 * SECOND;
            case "minute" -> 60 * SECOND;
            default -> SECOND;
        };
    }
}
