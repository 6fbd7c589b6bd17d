package patternops.flink;

import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.table.factories.ModuleFactory;
import org.apache.flink.table.functions.FunctionDefinition;
import org.apache.flink.table.module.Module;

/** The module `patternops`: functions with DuckDB's meaning, each with `po_` before its name. */
public final class Functions implements ModuleFactory {
    private static final ConfigOption<String> EDITION = ConfigOptions.key("edition").stringType().noDefaultValue();

    @Override
    public String factoryIdentifier() {
        return "patternops";
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Set.of(EDITION);
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Set.of();
    }

    @Override
    public Module createModule(Context context) {
        Edition.require(context.getOptions().get(EDITION.key()));
        Map<String, FunctionDefinition> functions = new HashMap<>();
        Call.METHODS.keySet().forEach(name -> functions.put("po_" + name, new Call(name)));
        functions.put("po_bit_or", new Accumulators.BitOr());
        functions.put("po_variance", new Accumulators.Variance());
        return new Module() {
            @Override
            public Set<String> listFunctions() {
                return functions.keySet();
            }

            @Override
            public Optional<FunctionDefinition> getFunctionDefinition(String name) {
                return Optional.ofNullable(functions.get(name));
            }
        };
    }
}
