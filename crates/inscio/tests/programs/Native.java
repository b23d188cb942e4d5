import java.nio.file.Files;
import java.nio.file.Paths;

/** Gives the first byte of its file to native code. */
public class Native {
    static native int parse(int first);

    public static void main(String[] arguments) throws Exception {
        System.loadLibrary("native");
        byte[] bytes = Files.readAllBytes(Paths.get(arguments[0]));
        System.out.println(bytes.length == 0 ? 0 : parse(bytes[0]));
    }
}
