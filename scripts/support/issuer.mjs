// oidc-provider on $PORT. Anybody may register, and any name and password log in.
import Provider from "oidc-provider";

const port = Number(process.env.PORT);
const on = { enabled: true };
const machine = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "machine", client_secret: "a secret: 100% & more", ...machine }],
  scopes: ["openid", "offline_access", "tools"],
  rotateRefreshToken: true,
  features: {
    clientCredentials: on,
    deviceFlow: on,
    introspection: { ...on, allowedPolicy: () => true },
    registration: on,
    revocation: on,
    resourceIndicators: { ...on, getResourceServerInfo: () => ({ scope: "tools", accessTokenFormat: "opaque" }) },
  },
}).listen(port, "127.0.0.1");
