package patternops.flink;

import java.io.Closeable;
import java.io.IOException;
import java.util.List;
import org.apache.flink.core.fs.Path;
import org.apache.flink.table.data.GenericRowData;
import org.apache.hadoop.conf.Configuration;
import org.apache.parquet.HadoopReadOptions;
import org.apache.parquet.column.page.PageReadStore;
import org.apache.parquet.example.data.Group;
import org.apache.parquet.example.data.simple.convert.GroupRecordConverter;
import org.apache.parquet.hadoop.ParquetFileReader;
import org.apache.parquet.io.ColumnIOFactory;
import org.apache.parquet.io.InputFile;
import org.apache.parquet.io.RecordReader;
import org.apache.parquet.schema.MessageType;
import org.apache.parquet.schema.Type;

/** The rows of one Parquet file. Columns are matched by name, and one that it lacks is NULL. */
final class FileRows implements Closeable {
    private final List<Column> columns;
    private final ParquetFileReader file;
    private final MessageType wanted;
    private final int[] places;
    private RecordReader<Group> records;
    private long left, leftInGroup;

    FileRows(String path, List<Column> columns) throws IOException {
        this.columns = columns;
        InputFile input = new Streams.Stored(new Path(path));
        file = ParquetFileReader.open(input, HadoopReadOptions.builder(new Configuration(false)).build());
        MessageType schema = file.getFileMetaData().getSchema();
        List<Column> found = columns.stream().filter(each -> schema.containsField(each.name)).toList();
        wanted = new MessageType("row", found.stream().<Type>map(each -> schema.getType(each.name)).toList());
        places = columns.stream().mapToInt(found::indexOf).toArray();
        left = file.getRecordCount();
        file.setRequestedSchema(wanted);
        try {
            found.forEach(each -> each.requireFitting(schema.getType(each.name)));
        } catch (Fault fault) {
            file.close();
            throw fault;
        }
    }

    boolean hasNext() {
        return left > 0;
    }

    GenericRowData next() throws IOException {
        left--;
        GenericRowData row = new GenericRowData(columns.size());
        try {
            Group record = wanted.getFieldCount() == 0 ? null : nextRecord();
            for (int at = 0; at < places.length; at++) {
                if (places[at] >= 0) row.setField(at, columns.get(at).read(record, places[at]));
            }
        } catch (RuntimeException error) { // Parquet's messages quote the record.
            throw new Fault("stored");
        }
        return row;
    }

    @Override
    public void close() throws IOException {
        file.close();
    }

    private Group nextRecord() throws IOException {
        while (leftInGroup == 0) {
            PageReadStore pages = file.readNextRowGroup();
            leftInGroup = pages.getRowCount();
            records = new ColumnIOFactory().getColumnIO(wanted).getRecordReader(pages, new GroupRecordConverter(wanted));
        }
        leftInGroup--;
        return records.read();
    }
}
