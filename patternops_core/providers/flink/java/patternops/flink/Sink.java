package patternops.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.flink.api.common.io.OutputFormat;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.fs.Path;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.OutputFormatProvider;
import org.apache.flink.table.data.RowData;
import org.apache.parquet.example.data.Group;
import org.apache.parquet.example.data.simple.SimpleGroup;
import org.apache.parquet.hadoop.ParquetWriter;
import org.apache.parquet.hadoop.example.ExampleParquetWriter;
import org.apache.parquet.hadoop.metadata.CompressionCodecName;
import org.apache.parquet.schema.MessageType;

/** Each task writes one file, whose name says how many there are, so that the worker can tell if one is missing. */
record Sink(String folder, List<Column> columns) implements DynamicTableSink {
    private static final long GROUP_BYTES = 32 << 20;

    @Override
    public ChangelogMode getChangelogMode(ChangelogMode requested) {
        return ChangelogMode.insertOnly();
    }

    @Override
    public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
        return OutputFormatProvider.of(new Writer(folder, columns));
    }

    @Override
    public DynamicTableSink copy() {
        return this;
    }

    @Override
    public String asSummaryString() {
        return "patternops";
    }

    private static final class Writer implements OutputFormat<RowData> {
        private final String folder;
        private final List<Column> columns;
        private final RowData.FieldGetter[] getters;
        private transient MessageType schema;
        private transient ParquetWriter<Group> file;

        Writer(String folder, List<Column> columns) {
            this.folder = folder;
            this.columns = new ArrayList<>(columns);
            getters = new RowData.FieldGetter[columns.size()];
            Arrays.setAll(getters, at -> RowData.createFieldGetter(columns.get(at).inSql().getLogicalType(), at));
        }

        @Override
        public void configure(Configuration settings) {}

        @Override
        public void open(InitializationContext task) throws IOException {
            Path path = new Path(folder + "/" + task.getTaskNumber() + "-of-" + task.getNumTasks() + ".parquet");
            schema = new MessageType("row", columns.stream().map(Column::inParquet).toList());
            file = ExampleParquetWriter.builder(new Streams.Target(path))
                    .withConf(new org.apache.hadoop.conf.Configuration(false))
                    .withType(schema)
                    .withCompressionCodec(CompressionCodecName.SNAPPY)
                    .withRowGroupSize(GROUP_BYTES)
                    .build();
        }

        @Override
        public void writeRecord(RowData values) throws IOException {
            Group row = new SimpleGroup(schema);
            for (int at = 0; at < getters.length; at++) columns.get(at).write(getters[at].getFieldOrNull(values), at, row);
            file.write(row);
        }

        @Override
        public void close() throws IOException {
            if (file != null) file.close();
            file = null;
        }
    }
}
