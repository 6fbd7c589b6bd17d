package patternops.flink;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.inference.CallContext;

/**
 * Makes a SQL function of a public static method: `splitPart` is `po_split_part`.
 *
 * <p>A method that returns DecimalData has the precision and the scale as its last arguments. One that returns
 * Object gives the type of its first argument.
 */
public final class Call extends Typed {
    /** Without it, a NULL argument gives NULL. */
    @Retention(RetentionPolicy.RUNTIME)
    @interface TakesNulls {}

    static final Map<String, Method> METHODS = Stream.of(
                    Values.class, Numbers.class, Texts.class, Patterns.class, Datetimes.class,
                    CastsFromText.class, CastsToText.class, Formats.class, Lists.class)
            .flatMap(each -> Arrays.stream(each.getDeclaredMethods()))
            .filter(each -> Modifier.isPublic(each.getModifiers()))
            .collect(Collectors.toMap(Call::sqlName, each -> each));
    private static final Map<Class<?>, DataType> RESULTS = Map.of(
            String.class, DataTypes.STRING(),
            long.class, DataTypes.BIGINT(),
            Long.class, DataTypes.BIGINT(),
            double.class, DataTypes.DOUBLE(),
            Double.class, DataTypes.DOUBLE(),
            boolean.class, DataTypes.BOOLEAN(),
            Boolean.class, DataTypes.BOOLEAN(),
            byte[].class, DataTypes.BYTES(),
            String[].class, DataTypes.ARRAY(DataTypes.STRING()));

    private final String name;
    private final String edition = Edition.OWN;
    private transient Method method;
    private transient boolean takesNulls;

    public Call(String name) {
        this.name = name;
    }

    /** Flink copies a deterministic expression to wherever its column is read. `once` is there to stop that. */
    @Override
    public boolean isDeterministic() {
        return !name.equals("once");
    }

    @Override
    public void open(FunctionContext context) {
        Edition.require(edition);
        method = METHODS.get(name);
        takesNulls = method.isAnnotationPresent(TakesNulls.class);
    }

    public Object eval(Object... passed) {
        // Flink's joins do not look for a cancellation while they loop.
        if (Thread.currentThread().isInterrupted()) throw new CancellationException();
        // Java takes a lone list for the arguments themselves.
        Object[] given = passed != null && passed.getClass() == Object[].class ? passed : new Object[] {passed};
        Object[] values = new Object[given.length];
        for (int at = 0; at < given.length; at++) {
            if (given[at] == null && !takesNulls) return null;
            values[at] = plain(given[at]);
        }
        try {
            return internal(method.invoke(null, method.isVarArgs() ? gathered(values) : values), given);
        } catch (InvocationTargetException error) {
            if (error.getCause() instanceof Fault fault) throw fault;
            if (error.getCause() instanceof Error fatal) throw fatal;
            // Java's own messages quote values.
            throw new Fault(error.getCause() instanceof ArithmeticException ? "overflow" : "argument " + name);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException(error);
        }
    }

    @Override
    DataType resultOf(CallContext call) {
        Method own = METHODS.get(name);
        List<DataType> arguments = call.getArgumentDataTypes();
        if (own.getReturnType() == DecimalData.class) {
            return DataTypes.DECIMAL(
                    call.getArgumentValue(arguments.size() - 2, Integer.class).orElseThrow(),
                    call.getArgumentValue(arguments.size() - 1, Integer.class).orElseThrow());
        }
        return own.getReturnType() == Object.class ? arguments.get(0) : RESULTS.get(own.getReturnType());
    }

    private Object[] gathered(Object[] values) {
        int fixed = method.getParameterCount() - 1;
        Object[] arguments = Arrays.copyOf(values, fixed + 1);
        arguments[fixed] = Arrays.copyOfRange(values, fixed, values.length);
        return arguments;
    }

    private static Object plain(Object value) {
        if (value instanceof StringData text) return text.toString();
        return value instanceof DecimalData number ? number.toBigDecimal() : value;
    }

    /** Flink compares texts as UTF-8, like DuckDB, only while one of them has not been a Java string. */
    private static Object internal(Object value, Object[] given) {
        if (value instanceof String text) return StringData.fromBytes(text.getBytes(StandardCharsets.UTF_8));
        if (!(value instanceof BigDecimal number)) return value;
        // It is one of the arguments, whose precision decides how Flink holds it.
        DecimalData like = (DecimalData) Arrays.stream(given).filter(DecimalData.class::isInstance).findFirst().get();
        return DecimalData.fromBigDecimal(number, like.precision(), like.scale());
    }

    private static String sqlName(Method method) {
        return method.getName().replaceAll("[A-Z]", "_$0").toLowerCase(Locale.ROOT);
    }
}
