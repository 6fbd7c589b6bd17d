package patternops.flink;

import static org.apache.parquet.schema.LogicalTypeAnnotation.TimeUnit.MICROS;

import java.io.Serializable;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Arrays;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.types.DataType;
import org.apache.parquet.example.data.Group;
import org.apache.parquet.io.api.Binary;
import org.apache.parquet.schema.LogicalTypeAnnotation;
import org.apache.parquet.schema.LogicalTypeAnnotation.DecimalLogicalTypeAnnotation;
import org.apache.parquet.schema.LogicalTypeAnnotation.TimestampLogicalTypeAnnotation;
import org.apache.parquet.schema.PrimitiveType;
import org.apache.parquet.schema.PrimitiveType.PrimitiveTypeName;
import org.apache.parquet.schema.Type;
import org.apache.parquet.schema.Types;

/** A column with its neutral type, and how its values lie in Parquet. */
final class Column implements Serializable {
    private static final int MOST_DIGITS_IN_A_LONG = 18, WIDE_BYTES = 16;

    final String name;
    /** The type without its sizes. */
    private final String family;
    private final int precision, scale;

    Column(String name, String type) {
        String[] parts = type.split("[(,)]");
        this.name = name;
        family = parts[0];
        precision = family.equals("decimal") ? Integer.parseInt(parts[1]) : 0;
        scale = family.equals("decimal") ? Integer.parseInt(parts[2]) : 0;
    }

    DataType inSql() {
        return switch (family) {
            case "text", "json" -> DataTypes.STRING();
            case "binary" -> DataTypes.BYTES();
            case "float" -> DataTypes.DOUBLE();
            case "boolean" -> DataTypes.BOOLEAN();
            case "decimal" -> DataTypes.DECIMAL(precision, scale);
            default -> DataTypes.BIGINT();
        };
    }

    Type inParquet() {
        return switch (family) {
            case "text", "json" -> plain(PrimitiveTypeName.BINARY, LogicalTypeAnnotation.stringType());
            case "binary" -> plain(PrimitiveTypeName.BINARY, null);
            case "float" -> plain(PrimitiveTypeName.DOUBLE, null);
            case "boolean" -> plain(PrimitiveTypeName.BOOLEAN, null);
            case "date" -> plain(PrimitiveTypeName.INT32, LogicalTypeAnnotation.dateType());
            case "time" -> plain(PrimitiveTypeName.INT64, LogicalTypeAnnotation.timeType(false, MICROS));
            case "datetime" -> plain(PrimitiveTypeName.INT64, LogicalTypeAnnotation.timestampType(false, MICROS));
            case "timestamp" -> plain(PrimitiveTypeName.INT64, LogicalTypeAnnotation.timestampType(true, MICROS));
            case "decimal" -> (precision <= MOST_DIGITS_IN_A_LONG
                            ? Types.optional(PrimitiveTypeName.INT64)
                            : Types.optional(PrimitiveTypeName.FIXED_LEN_BYTE_ARRAY).length(WIDE_BYTES))
                    .as(LogicalTypeAnnotation.decimalType(scale, precision)).named(name);
            default -> plain(PrimitiveTypeName.INT64, null);
        };
    }

    /** Fails unless a file's column holds values of this type, so that none is misread. */
    void requireFitting(Type stored) {
        LogicalTypeAnnotation label = stored.getLogicalTypeAnnotation(), own = inParquet().getLogicalTypeAnnotation();
        boolean fits = switch (family) {
            case "decimal" -> label instanceof DecimalLogicalTypeAnnotation sizes
                    && sizes.getScale() <= scale && sizes.getPrecision() - sizes.getScale() <= precision - scale;
            case "datetime", "timestamp" -> label instanceof TimestampLogicalTypeAnnotation clock
                    && clock.getUnit() == MICROS;
            case "date", "time" -> own.equals(label);
            case "integer" -> label == null || label instanceof LogicalTypeAnnotation.IntLogicalTypeAnnotation;
            default -> !(label instanceof DecimalLogicalTypeAnnotation);
        };
        if (!fits) throw new Fault("stored");
    }

    Object read(Group row, int at) {
        if (row.getFieldRepetitionCount(at) == 0) return null;
        return switch (family) {
            case "text", "json" -> StringData.fromBytes(row.getBinary(at, 0).getBytes());
            case "binary" -> row.getBinary(at, 0).getBytes();
            case "float" -> row.getDouble(at, 0);
            case "boolean" -> row.getBoolean(at, 0);
            case "decimal" -> readDecimal(row, at);
            default -> readWhole(row, at);
        };
    }

    void write(Object value, int at, Group row) {
        if (value == null) return;
        switch (family) {
            case "text", "json" -> row.add(at, binary(((StringData) value).toBytes()));
            case "binary" -> row.add(at, binary((byte[]) value));
            case "float" -> row.add(at, (double) value);
            case "boolean" -> row.add(at, (boolean) value);
            case "date" -> row.add(at, Math.toIntExact((long) value));
            case "decimal" -> writeDecimal((DecimalData) value, at, row);
            default -> row.add(at, (long) value);
        }
    }

    private Type plain(PrimitiveTypeName kind, LogicalTypeAnnotation label) {
        return Types.optional(kind).as(label).named(name);
    }

    private static long readWhole(Group row, int at) {
        boolean isNarrow = row.getType().getType(at).asPrimitiveType().getPrimitiveTypeName() == PrimitiveTypeName.INT32;
        return isNarrow ? row.getInteger(at, 0) : row.getLong(at, 0);
    }

    private DecimalData readDecimal(Group row, int at) {
        PrimitiveType stored = row.getType().getType(at).asPrimitiveType();
        BigInteger digits = stored.getPrimitiveTypeName().javaType == Binary.class
                ? new BigInteger(row.getBinary(at, 0).getBytes())
                : BigInteger.valueOf(readWhole(row, at));
        int own = ((DecimalLogicalTypeAnnotation) stored.getLogicalTypeAnnotation()).getScale();
        return DecimalData.fromBigDecimal(new BigDecimal(digits, own), precision, scale);
    }

    private void writeDecimal(DecimalData value, int at, Group row) {
        if (precision <= MOST_DIGITS_IN_A_LONG) {
            row.add(at, value.toUnscaledLong());
            return;
        }
        byte[] digits = value.toUnscaledBytes(), wide = new byte[WIDE_BYTES];
        Arrays.fill(wide, (byte) (digits[0] < 0 ? -1 : 0));
        System.arraycopy(digits, 0, wide, WIDE_BYTES - digits.length, digits.length);
        row.add(at, binary(wide));
    }

    /** Flink may fill the same bytes again for its next row. */
    private static Binary binary(byte[] bytes) {
        return Binary.fromReusedByteArray(bytes);
    }
}
