package patternops.flink;

import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;

/**
 * The connector `patternops`, for the store's Parquet files. Flink's own reads a folder and not a list of files.
 * Only session.py declares these tables.
 */
public final class Connector implements DynamicTableSourceFactory, DynamicTableSinkFactory {
    @Override
    public String factoryIdentifier() {
        return "patternops";
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Set.of();
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Set.of();
    }

    @Override
    public DynamicTableSource createDynamicTableSource(Context context) {
        Map<String, String> options = context.getCatalogTable().getOptions();
        return new Source(listed(options.get("files")), columns(options));
    }

    @Override
    public DynamicTableSink createDynamicTableSink(Context context) {
        Map<String, String> options = context.getCatalogTable().getOptions();
        return new Sink(listed(options.get("folder")).get(0), columns(options));
    }

    private static List<Column> columns(Map<String, String> options) {
        List<String> names = listed(options.get("names")), types = listed(options.get("types"));
        return IntStream.range(0, names.size()).mapToObj(at -> new Column(names.get(at), types.get(at))).toList();
    }

    private static List<String> listed(String option) {
        return option.isEmpty() ? List.of()
                : Arrays.stream(option.split(" ", -1)).map(each -> URLDecoder.decode(each, StandardCharsets.UTF_8)).toList();
    }
}
