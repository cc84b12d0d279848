import { unescape } from 'node:querystring';

export function parseHttpUrl(text: string, base?: URL): URL | undefined {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  return url && /^https?:$/.test(url.protocol) ? url : undefined;
}

/** Without credentials or query, either of which may be a secret. */
export function publicUrl(url: URL): string {
  return url.origin + url.pathname;
}

export function fileNameOf(url: URL): string {
  return unescape(url.pathname).split('/').findLast(Boolean) ?? url.hostname;
}

export function basicAuthorization({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return `Basic ${Buffer.from(`${unescape(username)}:${unescape(password)}`).toString('base64')}`;
}
