package patternops.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.flink.api.common.io.GenericInputFormat;
import org.apache.flink.core.io.GenericInputSplit;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.InputFormatProvider;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.abilities.SupportsProjectionPushDown;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.DataType;

/** A table over exactly the files that are listed, such as those of one version of a dataset. */
final class Source implements ScanTableSource, SupportsProjectionPushDown {
    private final List<String> files;
    private List<Column> columns;

    Source(List<String> files, List<Column> columns) {
        this.files = files;
        this.columns = columns;
    }

    @Override
    public ChangelogMode getChangelogMode() {
        return ChangelogMode.insertOnly();
    }

    @Override
    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
        return InputFormatProvider.of(new Reader(files, columns));
    }

    @Override
    public boolean supportsNestedProjection() {
        return false;
    }

    @Override
    public void applyProjection(int[][] places, DataType produced) {
        columns = Arrays.stream(places).map(place -> columns.get(place[0])).toList();
    }

    @Override
    public DynamicTableSource copy() {
        return new Source(files, columns);
    }

    @Override
    public String asSummaryString() {
        return "patternops";
    }

    private static final class Reader extends GenericInputFormat<RowData> {
        private final String edition = Edition.OWN;
        private final List<String> files;
        private final List<Column> columns;
        private transient FileRows rows;

        Reader(List<String> files, List<Column> columns) {
            this.files = new ArrayList<>(files);
            this.columns = new ArrayList<>(columns);
        }

        @Override
        public GenericInputSplit[] createInputSplits(int least) {
            return IntStream.range(0, files.size())
                    .mapToObj(at -> new GenericInputSplit(at, files.size())).toArray(GenericInputSplit[]::new);
        }

        @Override
        public void open(GenericInputSplit split) throws IOException {
            Edition.require(edition);
            rows = new FileRows(files.get(split.getSplitNumber()), columns);
        }

        @Override
        public boolean reachedEnd() {
            return !rows.hasNext();
        }

        @Override
        public RowData nextRecord(RowData reused) throws IOException {
            return rows.next();
        }

        @Override
        public void close() throws IOException {
            if (rows != null) rows.close();
        }
    }
}
