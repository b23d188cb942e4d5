import java.nio.file.Files;
import java.nio.file.Paths;

/** A correct program, which copies a few bytes at a time and catches null pointers. */
public class Words {
    public static void main(String[] arguments) throws Exception {
        int sum = 0;
        for (String word : new String(Files.readAllBytes(Paths.get(arguments[0]))).split(" ")) {
            try {
                sum += (word.length() > 3 ? null : word).hashCode();
            } catch (NullPointerException expected) {
                sum++;
            }
        }
        System.out.println(sum);
    }
}
