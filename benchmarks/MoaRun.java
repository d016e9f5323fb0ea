import com.yahoo.labs.samoa.instances.Instance;
import java.util.ArrayList;
import java.util.List;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/**
 * Arguments: an ARFF file, a learner, the number of timed passes, and how many rows late each
 * label is. Prints one line a pass.
 */
public class MoaRun {
    private static final long WARM_UP_NANOS = 3_000_000_000L;

    public static void main(String[] arguments) throws Exception {
        ArffFileStream stream = new ArffFileStream(arguments[0], -1);
        stream.prepareForUse();
        List<Instance> rows = new ArrayList<>();
        while (stream.hasMoreInstances()) {
            rows.add(stream.nextInstance().getData());
        }
        int passes = Integer.parseInt(arguments[2]);
        int delay = Integer.parseInt(arguments[3]);
        long warmUntil = System.nanoTime() + (passes > 1 ? WARM_UP_NANOS : 0);
        while (System.nanoTime() < warmUntil) {
            testThenTrain(arguments[1], stream, rows, delay);
        }
        for (int pass = 0; pass < passes; pass++) {
            System.out.println(testThenTrain(arguments[1], stream, rows, delay));
        }
    }

    /** Returns the accuracy and the rows per second. An empty vote counts as wrong. */
    private static String testThenTrain(
            String learner, ArffFileStream stream, List<Instance> rows, int delay) throws Exception {
        Classifier model = (Classifier) ClassOption.cliStringToObject(learner, Classifier.class, null);
        model.setModelContext(stream.getHeader());
        model.prepareForUse();
        double right = 0;
        long started = System.nanoTime();
        for (int at = 0; at < rows.size(); at++) {
            Instance row = rows.get(at);
            double[] votes = model.getVotesForInstance(row);
            int best = Utils.maxIndex(votes);
            if (votes.length > 0 && votes[best] > 0 && best == (int) row.classValue()) {
                right++;
            }
            if (at >= delay) {
                model.trainOnInstance(rows.get(at - delay));
            }
        }
        return right / rows.size() + " " + rows.size() * 1e9 / (System.nanoTime() - started);
    }
}
