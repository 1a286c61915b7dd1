<?xml version="1.0" encoding="UTF-8"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
  <url><loc>https://example.com/</loc><lastmod>2025-01-20</lastmod></url>
  <url><loc>https://example.com/catalogue?page=2&amp;sort=name</loc></url>
</urlset>
