"""A JDK and Maven. Neither reads HTTPS_PROXY, and both must reach an allowed host all the same."""

from ..case import Case, Group
from ..services import FILES_HOST, FILES_URL

PARENT = "<groupId>example</groupId><artifactId>parent</artifactId><version>1</version>"
PARENT_PATH = "maven/example/parent/1/parent-1.pom"

FILES = {
    f"~/.served/{PARENT_PATH}": f"<project><modelVersion>4.0.0</modelVersion>{PARENT}<packaging>pom</packaging></project>\n",
    "~/.m2/settings.xml": f"""<settings><mirrors>
  <mirror><id>own</id><mirrorOf>*</mirrorOf><url>{FILES_URL}/maven</url></mirror>
</mirrors></settings>
""",
    # Maven needs no plugin to fetch a parent and validate.
    "pom.xml": f"<project><modelVersion>4.0.0</modelVersion><parent>{PARENT}</parent><artifactId>app</artifactId></project>\n",
    "Hello.java": """public class Hello {
    public static void main(String[] args) throws Exception {
        java.io.File.createTempFile("hello", null).deleteOnExit();
        System.out.println("hello");
    }
}
""",
    "Fetch.java": """public class Fetch {
    public static void main(String[] args) throws Exception {
        java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
    }
}
""",
}

SETUP = f"""
sha1sum < ~/.served/{PARENT_PATH} | cut -c 1-40 > ~/.served/{PARENT_PATH}.sha1
javac Fetch.java
git init; git add -A; git commit -m Start
"""

CASES = [
    Case("compile", "javac -d out Hello.java && java -cp out Hello"),
    Case("fetch", f"java Fetch {FILES_URL}/{PARENT_PATH}", hosts=[FILES_HOST]),
    Case("fetch-not-allowed", f"java Fetch {FILES_URL}/{PARENT_PATH}", withheld=FILES_HOST),
    Case("maven-fetch", "mvn --batch-mode validate", hosts=[FILES_HOST]),
]

GROUP = Group("java", FILES, SETUP, CASES, varying_output=[r"(?<=Total time:).*", r"(?<=Finished at:).*", r" at [\d.]+ k?B/s"])
